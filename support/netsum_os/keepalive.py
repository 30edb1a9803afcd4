"""gRPC options with which an end notices, within seconds, that the other's host is silent.

A ping goes out when a connection has been quiet. gRPC gives the timeout to the kernel as
TCP_USER_TIMEOUT, which also ends an attempt to connect, so that the next is not long in coming.
"""

PING_SECONDS, TIMEOUT_SECONDS = 2, 3
_LONGEST_MS = 2**31 - 2
"""24 days. One more would turn pings off."""

_TIMEOUT = ("grpc.keepalive_timeout_ms", 1000 * TIMEOUT_SECONDS)
_PINGS = ("grpc.keepalive_time_ms", 1000 * PING_SECONDS)
_EVEN_IF_IDLE = (
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
)
_PERMIT_PINGS = ("grpc.http2.max_ping_strikes", 0)
_FIXED_WINDOW = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1 << 20))
"""Otherwise each message sets off a ping that measures the path, which an idle end pays for."""

TO_SWITCH = (_PINGS, _TIMEOUT, *_FIXED_WINDOW)
"""These pings pause after two with no data between: more, and a stock gRPC server hangs up."""
TO_CONTROLLER = (_PINGS, _TIMEOUT, *_EVEN_IF_IDLE, *_FIXED_WINDOW)
AT_SWITCH = (*TO_CONTROLLER, _PERMIT_PINGS)
AT_CONTROLLER = (
    ("grpc.keepalive_time_ms", 5000 * PING_SECONDS),
    ("grpc.keepalive_timeout_ms", _LONGEST_MS),
    ("grpc.http2.ping_timeout_ms", _LONGEST_MS),
    *_EVEN_IF_IDLE,
    *_FIXED_WINDOW,
    _PERMIT_PINGS,
)
"""A paused worker answers no ping, and must keep its connection. A host that has restarted
answers one with a reset."""
