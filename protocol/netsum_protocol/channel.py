"""How every netsum client opens its gRPC channel."""

import grpc

_OPTIONS = (
    # The controller is on the cluster's own network, whatever http_proxy says.
    ("grpc.enable_http_proxy", 0),
    # A restarted server is found again well within a lease.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # A new channel does not inherit the backoff of an old one to the same address.
    ("grpc.use_local_subchannel_pool", 1),
    # A compiled pipeline can pass gRPC's default of 4 MB.
    ("grpc.max_receive_message_length", 256 << 20),
    # A refused P4Runtime batch carries one status for each update.
    ("grpc.max_metadata_size", 8 << 20),
)


def connect(address: str) -> grpc.Channel:
    """A channel to host:port. It connects on its first call, and the caller closes it."""
    return grpc.insecure_channel(address, options=_OPTIONS)
