"""The keys under a scenario's `pool`."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from netsum_protocol.units import parse_rate, parse_time
from netsum_protocol.yaml_files import ErrorAt, FileModel, quantity

Rate = Annotated[float, quantity(parse_rate, "100kbit", "1000Gbit")]
Time = Annotated[float, quantity(parse_time, "0", "3600s")]

_FOLLOWS = {
    "arrives": ("leaves", "killed"),
    "leaves": ("arrives", "back"),
    "killed": ("arrives", "back"),
    "cut": ("arrives", "back"),
    "back": ("cut",),
}
"""What must have happened to a spare last, for each thing to happen next."""


class Change(FileModel):
    """What happens to a host at some time: something to a spare, or a new rate to any link."""

    host: str
    at: Time
    spare: Literal["arrives", "leaves", "killed", "cut", "back"] | None = None
    """A spare that is cut off runs on, but nothing reaches it until it is back."""
    rate: Rate | None = None

    @model_validator(mode="after")
    def _is_one_change(self) -> "Change":
        if bool(self.spare) == bool(self.rate):
            raise ValueError("give either `spare` or `rate`")
        return self


class PoolSpec(FileModel):
    """Hosts are named worker1, worker2... and spare1, spare2... The home switch is on worker1."""

    spares: int = Field(default=0, ge=0, le=1024)
    """Each is there from the start, unless its first change is that it arrives."""
    rates: dict[str, Rate] = Field(default_factory=dict)
    """Of the hosts whose links differ from `link.rate`."""
    changes: tuple[Change, ...] = ()
    reports: Annotated[float, quantity(parse_time, "10us", "1s")] = 1.0
    """The time between a rank's reports. The controller ticks twice as often."""

    @property
    def spare_names(self) -> list[str]:
        return [f"spare{number + 1}" for number in range(self.spares)]

    @property
    def timeline(self) -> list[Change]:
        return sorted(self.changes, key=lambda change: change.at)

    def host_names(self, workers: int) -> list[str]:
        return [*(f"worker{number + 1}" for number in range(workers)), *self.spare_names]

    def comes_later(self, spare: str) -> bool:
        own = (change.spare for change in self.timeline if change.host == spare and change.spare)
        return next(own, None) == "arrives"

    def check(self, workers: int) -> None:
        """Raises ErrorAt for a host that a scenario with so many workers' hosts lacks."""
        hosts = self.host_names(workers)
        spares = f", or spare1 to spare{self.spares}" if self.spares else ""
        choose = f"choose from worker1 to worker{workers}{spares}"
        if unknown := [host for host in self.rates if host not in hosts]:
            raise ErrorAt(("pool", "rates", unknown[0]), choose)
        last = {
            name: "leaves" if self.comes_later(name) else "arrives" for name in self.spare_names
        }
        for change in self.timeline:
            at = ("pool", "changes", self.changes.index(change))
            if change.host not in hosts:
                raise ErrorAt((*at, "host"), choose)
            if not change.spare:
                continue
            if change.host not in last:
                raise ErrorAt((*at, "spare"), f"{change.host} is not a spare")
            if last[change.host] not in _FOLLOWS[change.spare]:
                raise ErrorAt((*at, "spare"), f"it cannot follow `{last[change.host]}`")
            last[change.host] = change.spare
