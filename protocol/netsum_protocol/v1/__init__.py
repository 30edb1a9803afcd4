"""Version 1 of the controller's gRPC API. protocol/generate.sh writes the stubs."""
