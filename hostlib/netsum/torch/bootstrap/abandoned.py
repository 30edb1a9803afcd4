"""Closes a group that is freed while open, which before PyTorch 2.7 is how every group ends."""

import contextlib
import gc
import threading

from netsum.torch.bootstrap.membership import Membership


def close_abandoned(member: Membership) -> None:
    """The cycle collector may have stopped a thread that closing needs, or one inside a lock."""
    if member.closed:
        return
    if not _is_collecting():
        member.close()
        return
    with contextlib.suppress(RuntimeError):  # The interpreter is exiting, which closes it too.
        threading.Thread(target=member.close, name="netsum-close", daemon=False).start()


def _is_collecting() -> bool:
    """A collection does nothing while another is in progress."""
    before = gc.get_stats()
    gc.collect(0)
    return gc.get_stats() == before
