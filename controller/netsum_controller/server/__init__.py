"""The controller as a process: the gRPC service, the page, and who may call them."""
