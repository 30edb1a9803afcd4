"""The served controller's time."""

import time

# Unlike the plain monotonic clock, Linux's boot time goes on while the machine sleeps.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    """Seconds since 1970, so that stored times outlive a reboot. It never jumps while it runs."""

    def __init__(self) -> None:
        self._offset = time.time() - time.clock_gettime(_STEADY)

    def __call__(self) -> float:
        return time.clock_gettime(_STEADY) + self._offset
