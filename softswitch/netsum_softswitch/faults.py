"""Seeded link faults."""

from dataclasses import dataclass

MAX_DELAY = 10


@dataclass(frozen=True)
class Faults:
    """The chance of each fault for one frame on one link, in each direction.

    A reordered frame is overtaken by up to four others, or is a millisecond late. A corrupt one has
    one bit flipped. With one seed, the nth frame on a link always meets the same faults.
    """

    loss: float = 0.0
    duplicate: float = 0.0
    reorder: float = 0.0
    corrupt: float = 0.0
    seed: int = 0
    delay: float = 0.0
    """Seconds that every frame takes, one way."""
    lag: float = 0.0
    """Frames that leave a port are held up to this long more, and arrive together, as they would
    reach a process that waits for a core."""

    def __post_init__(self) -> None:
        for name in ("loss", "duplicate", "reorder", "corrupt"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} is a probability, 0 to 1, not {getattr(self, name)}")
        for name, seconds in (("delay", self.delay), ("lag", self.lag)):
            if not 0 <= seconds <= MAX_DELAY:
                raise ValueError(f"a {name} is 0 to {MAX_DELAY} seconds, not {seconds}")
        if not 0 <= self.seed < 1 << 64:
            raise ValueError(f"a seed is 0 to 2^64 - 1, not {self.seed}")

    def __bool__(self) -> bool:
        return any((self.loss, self.duplicate, self.reorder, self.corrupt, self.delay, self.lag))
