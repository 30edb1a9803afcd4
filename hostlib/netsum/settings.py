"""join's arguments, with their defaults from the environment."""

import math
import operator
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from netsum.errors import AdmissionError
from netsum_protocol import wire
from netsum_protocol.units import parse_probability

if TYPE_CHECKING:
    from netsum_protocol.v1 import controller_pb2 as pb

ENGINES = ("native", "scapy")
PRECISIONS = ("single", "high", "half", "quarter")
BOUND_STEPS = 1_000_000
"""The ranks compare a loss bound in millionths."""
_SPELLINGS = {
    "on": ("on", "1", "true", "yes"),
    "off": ("off", "0", "false", "no"),
    "auto": ("auto",),
}
_HOW = "start the workers with `netsum run -n N -- COMMAND`"
_OTHERS = ", torchrun, srun or Open MPI's mpirun"


@dataclass(frozen=True)
class Identity:
    """A rank's place in its job. As text, it begins each of the rank's error messages."""

    job: str
    launch: str
    group: str
    rank: int
    world_size: int
    stands_for: int = 0
    """In a group of hosts, the ranks that they hold."""
    global_ranks: tuple[int, ...] = ()
    """In one of PyTorch's groups, the rank that each of its ranks has in the job."""

    def __str__(self) -> str:
        group = f", group {self.group!r}" if self.group else ""
        return f"job {self.job!r}{group}, rank {self.rank}"


@dataclass(frozen=True, kw_only=True)
class JoinOptions:
    """How a rank joins and sends: those of join's arguments, once they are checked."""

    engine: str
    timeout: float
    hierarchy: str
    window: int | None
    lend: bool
    servers: int = 0
    """Dedicated reducers, which only a baseline on the testbed has."""


def variable(name: str) -> str:
    """Returns an environment variable without spaces around it, or "" if it is not set."""
    return os.environ.get(name, "").strip()


def _number(given: int | None, argument: str, name: str) -> int:
    if given is not None:
        return operator.index(given)
    text = variable(name)
    if not text:
        raise ValueError(f"{name} is not set: pass {argument}= to join, or {_HOW}{_OTHERS}")
    if not text.isdecimal():
        raise ValueError(f"{name} must be a whole number, not {text!r}")
    return int(text)


def identity(
    job: str | None, launch: str | None, group: str, rank: int | None, world_size: int | None
) -> Identity:
    """Returns the rank's identity, with what is None taken from the environment."""
    rank, size = _number(rank, "rank", "RANK"), _number(world_size, "world_size", "WORLD_SIZE")
    job = variable("NETSUM_JOB") if job is None else job
    if not job:
        raise ValueError(f"NETSUM_JOB is not set: pass job= to join, or {_HOW}")
    if not 0 <= rank < size:
        raise ValueError(f"rank {rank} is out of range for world size {size}")
    return Identity(job, variable("NETSUM_LAUNCH") if launch is None else launch, group, rank, size)


def check_size(who: Identity, precision: str) -> None:
    """Raises AdmissionError for more ranks than any fabric takes at this precision."""
    if precision == "half":
        most, when = wire.MAX_RANKS, ' with precision="half"'
    else:
        most, when = wire.MAX_WORLD_SIZE, ""
    if who.world_size > most:
        raise AdmissionError(f"{who}: a group has at most {most} ranks{when}, not {who.world_size}")


def check_flat_size(who: Identity, racks: int) -> None:
    """Raises AdmissionError for more ranks than this many racks take without hierarchy.

    On a star, lent switches make up the racks.
    """
    if racks > 1 and who.world_size > (most := wire.MAX_RANKS * racks):
        raise AdmissionError(
            f"{who}: a group on this fabric has at most {most} ranks without hierarchy, or with a "
            f"loss bound, not {who.world_size}"
        )


def loss_bound(given: float | None) -> float:
    """Returns the loss bound to the nearest millionth, which is what the ranks compare."""
    value = (variable("NETSUM_LOSS_BOUND") or 0.0) if given is None else given
    try:
        share = parse_probability(value) if isinstance(value, str) else float(value)
        steps = round(share * BOUND_STEPS)
        valid = 0 < steps < BOUND_STEPS or share == 0
    except (TypeError, ValueError, OverflowError):
        valid = False
    if not valid:
        source = "NETSUM_LOSS_BOUND" if given is None else "loss_bound"
        raise ValueError(f"{source} is 0, or a share from 0.000001 to below 1, not {value!r}")
    return steps / BOUND_STEPS


def check_bounded(engine: str, hierarchy: str) -> None:
    """Raises ValueError if these settings cannot go with a loss bound."""
    if engine != "native":
        raise ValueError(f"a loss bound needs the native engine: the {engine} one loses nothing")
    if hierarchy == "on":
        raise ValueError(
            "a loss bound cannot be used with hierarchy on, where a host's ranks travel as one: "
            'leave hierarchy as "auto"'
        )


def hierarchy(given: bool | str | None = None) -> str:
    """Returns the hierarchy setting as "on", "off" or "auto"."""
    text = (variable("NETSUM_HIERARCHY") or "auto") if given is None else str(given)
    for name, spellings in _SPELLINGS.items():
        if text.lower() in spellings:
            return name
    source = "NETSUM_HIERARCHY" if given is None else "hierarchy"
    raise ValueError(f'{source} is "on", "off" or "auto" (or 1 or 0), not {text!r}')


def lend() -> bool:
    """Returns whether NETSUM_LEND lets this host lend its job a switch, as it does by default."""
    text = variable("NETSUM_LEND") or "on"
    if text.lower() not in (*_SPELLINGS["on"], *_SPELLINGS["off"]):
        raise ValueError(f'NETSUM_LEND is "on" or "off" (or 1 or 0), not {text!r}')
    return text.lower() in _SPELLINGS["on"]


def engine(given: str | None) -> str:
    """Returns the engine's name: the one given, or NETSUM_ENGINE, or the default."""
    name = given or variable("NETSUM_ENGINE").lower() or ENGINES[0]
    if name not in ENGINES:
        raise ValueError(f'engine is "native" or "scapy", not {name!r}')
    return name


def check_precision(precision: str) -> None:
    """Raises ValueError for a name that is no precision."""
    if precision not in PRECISIONS:
        raise ValueError(f'precision is "single", "high", "half" or "quarter", not {precision!r}')


def precision(given: str | None) -> str:
    """Returns the precision's name: the one given, or NETSUM_PRECISION, or the default."""
    name = given or variable("NETSUM_PRECISION").lower() or "single"
    check_precision(name)
    return name


def plain_precision(precision: str) -> str:
    """The precision of a group's calls that neither name one nor pass feedback."""
    return "single" if precision == "quarter" else precision


def timeout(seconds: float) -> float:
    """Returns a checked timeout in seconds."""
    if not 0 < seconds < 1e9:
        raise ValueError(f"timeout is a positive, finite number of seconds, not {seconds!r}")
    return float(seconds)


def window(chunks: int | None) -> int | None:
    """Returns a checked fixed window in chunks, or None for congestion control."""
    if chunks is not None and operator.index(chunks) < 1:
        raise ValueError(f"window is a positive number of chunks, not {chunks!r}")
    return None if chunks is None else operator.index(chunks)


def wants_switch(
    controller: str | None = None,
    engine_name: str | None = None,
    shared: bool | str | None = None,
    fixed_window: int | None = None,
) -> bool:
    """Whether even ranks that share one host are to use a switch.

    The arguments are join's controller, engine, hierarchy and window. For None it reads the
    environment.
    """
    named = variable("NETSUM_CONTROLLER") if controller is None else controller.strip()
    tuned = engine(engine_name) != "native" or fixed_window is not None
    return bool(named) or tuned or hierarchy(shared) == "off"


def check_hints(remaining_time: float | None, layers: int | None, comm_ratio: float | None) -> None:
    """Raises ValueError for a hint that is out of range."""
    given = {"remaining_time": remaining_time, "layers": layers, "comm_ratio": comm_ratio}
    for name, value in given.items():
        if value is not None and not 0 <= value < (1 << 32 if name == "layers" else math.inf):
            raise ValueError(f"{name} must be finite and not negative, not {value!r}")


def hints(remaining_time: float | None, layers: int | None, comm_ratio: float | None) -> "pb.Hints":
    """Returns checked hints as the controller takes them."""
    from netsum_protocol.v1 import controller_pb2 as pb  # A group on one host seldom needs it.

    check_hints(remaining_time, layers, comm_ratio)
    return pb.Hints(
        remaining_time=remaining_time or 0, layers=layers or 0, comm_ratio=comm_ratio or 0
    )
