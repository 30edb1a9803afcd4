"""The excerpt of Microsoft's Philly trace that comes with the simulator, and what it covers."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

FILE = Path(__file__).parent / "philly.csv"


class Window(NamedTuple):
    """A span of a trace, in one virtual cluster or in all."""

    start: datetime
    seconds: float
    cluster: str | None

    @property
    def end(self) -> datetime:
        return self.start + timedelta(seconds=self.seconds)

    def covers(self, other: "Window") -> bool:
        within = self.start <= other.start and other.end <= self.end
        return within and self.cluster in (None, other.cluster)


TUNING, *HELD_OUT = (
    Window(datetime(2017, 10, 4) + timedelta(days=10 * number), 48 * 3600, "ee9e8c")
    for number in range(6)
)
"""Every tenth day from the first Wednesday of October, in the virtual cluster whose jobs of over
two GPUs have the most GPU time."""
DAY = Window(datetime(2017, 11, 11), 24 * 3600, None)
"""The day on which the most jobs of several GPUs came."""
WINDOWS = (TUNING, *HELD_OUT, DAY)
