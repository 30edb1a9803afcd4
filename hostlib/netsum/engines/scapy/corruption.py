"""The judge of corruption. Its rule is native/engine/corruption.c, which both engines share."""

from netsum.native import ffi, lib

_NANOSECONDS = 1e9


class CorruptionJudge:
    """The checks that have failed since the last result, and the verdict on them."""

    def __init__(self) -> None:
        self.on_result()

    def on_result(self) -> None:
        self._c = ffi.new("ns_corruption *")

    def on_bad_packet(self) -> None:
        self._c.bad_packets += 1

    def on_bad_heartbeat(self) -> None:
        self._c.bad_heartbeats += 1

    def is_beyond_repair(self, now: float, switch_silence: float, waiting: bool) -> bool:
        """The verdict, which is asked for before each heartbeat. Times are in seconds."""
        times = (round(seconds * _NANOSECONDS) for seconds in (now, switch_silence))
        return bool(lib.ns_corruption_judge(self._c, *times, waiting))

    @property
    def evidence(self) -> int:
        """The value of Health.corrupt."""
        return int(lib.ns_corruption_evidence(self._c))
