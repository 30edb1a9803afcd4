"""A scenario's key `trace`, and the jobs that it gives."""

from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from netsum_protocol.units import match_name, parse_time
from netsum_protocol.yaml_files import FileModel, quantity
from netsum_sim.trace import philly, records
from netsum_sim.trace.philly import Window
from netsum_sim.trace.placement import Placed, Request, place
from netsum_sim.trace.records import Record

MAX_REQUESTS = 20_000


def _moment(value: Any) -> datetime:
    return records.parse_moment(str(value))


class TraceSpec(FileModel):
    """A window of a trace, and the GPUs of the hosts that its jobs are placed on."""

    file: Path | None = None
    """From the scenario's folder. By default, the excerpt of the Philly trace."""
    start: Annotated[datetime, BeforeValidator(_moment), Field(lt=datetime(9000, 1, 1))]
    length: Annotated[float, quantity(parse_time, "1s", "8784h")]
    """Jobs are cut to the window, at both of its ends."""
    cluster: str | None = None
    """Takes only the jobs that have this in the file's column `cluster`."""
    compression: float = Field(default=1.0, ge=1, le=1e7)
    """Divides arrivals and lengths. A job has fewer iterations, each as long as ever."""
    gpus: int = Field(default=2, ge=1, le=64)
    """On each host."""
    largest: int | None = Field(default=None, ge=2)
    """A job with more GPUs than this gets this many."""

    @field_validator("file")
    @classmethod
    def _anchor(cls, file: Path | None, info: ValidationInfo) -> Path | None:
        folder: Path = info.context["folder"] if info.context else Path()
        return file and (folder / file.expanduser()).absolute()

    @property
    def window(self) -> Window:
        return Window(self.start, self.length, self.cluster)


def within(found: tuple[Record, ...], window: Window) -> list[tuple[Record, float, float]]:
    """The jobs that run in the window, each with the seconds into it when it begins and ends."""
    cluster = window.cluster and match_name(window.cluster, {job.cluster for job in found})
    spans = (
        (job, (job.submitted - window.start).total_seconds())
        for job in found
        if job.gpus and cluster in (None, job.cluster)
    )
    cut = ((job, max(0, at), min(window.seconds, at + job.seconds)) for job, at in spans)
    return [(job, begins, ends) for job, begins, ends in cut if begins < ends]


def _requests(trace: TraceSpec) -> list[Request]:
    if not (trace.file or any(window.covers(trace.window) for window in philly.WINDOWS)):
        starts = ", ".join(f"{window.start:%F}" for window in philly.WINDOWS[:-1])
        raise ValueError(
            f"the excerpt has 48h of the cluster {philly.TUNING.cluster} from each of {starts}, "
            f"and 24h of all from {philly.DAY.start:%F}; for more, give the whole trace as `file`"
        )
    found = records.read(trace.file or philly.FILE)
    if not (jobs := within(found, trace.window)):
        clusters = ", ".join(sorted({job.cluster[:20] for job in found} - {""})[:20]) or "none"
        raise ValueError(
            f"no job runs in this window. The file's come from {found[0].submitted} to "
            f"{found[-1].submitted}" + (f", in the clusters: {clusters}" if trace.cluster else "")
        )
    if len(jobs) > MAX_REQUESTS:
        raise ValueError(f"the window has {len(jobs):,} jobs, over {MAX_REQUESTS:,}")
    factor = trace.compression
    return [
        Request(begins / factor, (ends - begins) / factor, min(job.gpus, trace.largest or job.gpus))
        for job, begins, ends in jobs
    ]


@lru_cache(maxsize=64)
def placed(trace: TraceSpec, hosts: int) -> tuple[Placed, ...]:
    """The window's jobs that use the network, in order of arrival. Raises ValueError."""
    requests = _requests(trace)
    if (most := max(request.gpus for request in requests)) > (room := hosts * trace.gpus):
        raise ValueError(
            f"a job needs {most:,} GPUs, and the hosts have {room:,}; add hosts, or set `largest`"
        )
    if not (jobs := tuple(place(requests, hosts, trace.gpus))):
        raise ValueError("each job of this window fits on one host, so none uses the network")
    return jobs


def forget() -> None:
    """A file is read once for all the points of a sweep. After this it is read again."""
    records.read.cache_clear()
    placed.cache_clear()
