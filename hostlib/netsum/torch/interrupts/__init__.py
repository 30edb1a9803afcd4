"""Ctrl-C and other signals, in the waits that PyTorch makes in C++."""
