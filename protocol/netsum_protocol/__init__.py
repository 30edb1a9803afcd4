"""The wire layout and the gRPC API."""
