"""Ends a group that is freed. It may still be open, as every group is before PyTorch 2.7."""

import contextlib
import gc
import threading

from netsum.torch.bootstrap.membership import Membership


def close_abandoned(member: Membership) -> None:
    """The cycle collector may have stopped a thread that closing needs, or one inside a lock."""
    if member.closed or not _is_collecting():
        member.discard()
        return
    with contextlib.suppress(RuntimeError):  # The interpreter is exiting, which closes it too.
        threading.Thread(target=member.discard, name="netsum-close", daemon=False).start()


def _is_collecting() -> bool:
    """A collection does nothing while another is in progress."""
    before = gc.get_stats()
    gc.collect(0)
    return gc.get_stats() == before
