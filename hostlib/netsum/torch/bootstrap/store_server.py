"""Keeps rank 0's store server alive from one default group to the next.

A rank that starts again at once connects to the server of the group that has just ended, and would
lose its connection when rank 0 destroys that group. PyTorch reuses a server that is still there.
"""

import re
import threading
from typing import Any

from torch._C._distributed_c10d import TCPStore

from netsum.settings import variable

_LINGER_SECONDS = 5.0
_SUB_GROUP_KEY = re.compile("default_pg/0/+(?!/|cpu/|cuda/)")
_kept: list[TCPStore] = []


def linger(store: Any) -> None:
    """Keeps the store's server a little longer. Rank 0 calls it as its default group ends."""
    if not threading.main_thread().is_alive():  # At exit, Python 3.12 starts no thread.
        return
    server = store._underlying_non_prefix_store
    if not isinstance(server, TCPStore) or variable("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return
    if not hasattr(server, "list_keys"):  # An older PyTorch cannot be rid of stale keys.
        return
    # A later Gloo group takes an earlier one's name, and must not find its addresses.
    for key in server.list_keys():
        if _SUB_GROUP_KEY.match(key):
            server.delete_key(key)
    _kept[:] = [server]
    timer = threading.Timer(_LINGER_SECONDS, _expire, [server])
    timer.name, timer.daemon = "netsum-store", True
    timer.start()


def _expire(server: Any) -> None:
    """Frees the port, unless a rank already waits there for this one."""
    if _kept and _kept[0] is server and not any("netsum/nonce/" in k for k in server.list_keys()):
        _kept.clear()
