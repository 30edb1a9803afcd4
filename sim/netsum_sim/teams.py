"""The keys with which a scenario's jobs belong to teams."""

from typing import Annotated

from pydantic import Field

from netsum_controller.jobs.settings import MAX_WEIGHT, MIN_WEIGHT
from netsum_controller.policies.base import MAX_PRIORITY, MIN_PRIORITY
from netsum_protocol.units import parse_time
from netsum_protocol.yaml_files import FileModel, quantity

TeamName = Annotated[str, Field(pattern=r"^[\w-]{1,32}$")]


class TeamSpec(FileModel):
    """A team's settings, as `netsum team set` takes them."""

    weight: float | None = Field(default=None, ge=MIN_WEIGHT, le=MAX_WEIGHT)
    max_slots: int | None = Field(default=None, ge=0, lt=1 << 32)
    max_priority: int | None = Field(default=None, ge=MIN_PRIORITY, le=MAX_PRIORITY)

    def texts(self) -> dict[str, str]:
        return {key: "default" if value is None else str(value) for key, value in self}


class FalseHints(FileModel):
    """What a job says of itself, whatever is true. Zero says nothing."""

    remaining_time: Annotated[float, quantity(parse_time, "0", "1000000s")] = 0.0
    comm_ratio: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    layers: int = Field(default=0, ge=0, lt=1 << 32)
    """With more than the job has, its own all pass for front layers."""
