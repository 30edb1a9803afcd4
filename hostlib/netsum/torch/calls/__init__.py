"""The calls of a process group: their order, their tensors as host memory, and their Work."""
