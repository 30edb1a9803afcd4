"""The verifier, which compiles the model with Spin and searches instances of it."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import IntFlag, auto
from pathlib import Path

SOURCES = Path(__file__).parent
MOST_MEGABYTES = 4096


class Fault(IntFlag):
    """A kind of fault that the model may inject."""

    LOSS = auto()
    DUPLICATE = auto()
    FLIP = auto()
    """A packet's words are damaged."""
    EARLY = auto()
    """A timer fires while packets are in flight."""
    FORGET = auto()
    """The tracker is cleared."""
    RESTART = auto()
    """The tracker and the slots are cleared."""
    REMAP = auto()
    """The page moves to other slots, or to none."""
    SWEEP = auto()
    RIVAL = auto()
    """Another job offers a chunk to a slot, at a lower or a higher priority."""
    TWIN = auto()
    """Another group offers a chunk with one of this group's seqs."""
    POISON = auto()
    """A tracker entry holds a seq far ahead."""
    GHOST = auto()
    """A result arrives for the group that had this id before, with one of this group's seqs."""
    RENUMBER = auto()
    """A contribution's seq is damaged, and becomes the next chunk's."""
    FLIP_OP = auto()
    """A contribution's op is damaged: a sum becomes a maximum, or the reverse."""
    MOVE = auto()
    """One rank takes the pool's other switch, as when an AVOID reaches it alone, or runs out."""
    CUT = auto()
    """The first switch dies, or some ranks can no longer reach it."""


class Remedy(IntFlag):
    """A rule of the protocol that an instance may leave out."""

    SPOIL_DUPLICATE = auto()
    SPOIL_FOREIGN = auto()
    EPOCH = auto()
    LATE_LIMIT = auto()
    DISJOINT = auto()
    ASK_AT_ONCE = auto()
    ASK_WHEN_PROBED = auto()
    KEPT_APART = auto()
    CLOSE = auto()
    DECAY = auto()
    SWEEP = auto()
    LIFETIME = auto()
    PARTIAL_CHECK = auto()
    RESULT_CHECK = auto()
    BARRIER = auto()
    KEEP_WORDS = auto()
    HEADER_CHECK = auto()
    SPOIL_OP = auto()
    AVOID = auto()


@dataclass(frozen=True)
class Model:
    """A Promela file, and the flags that it knows by a prefix and their names."""

    source: str
    flags: Mapping[str, type[IntFlag]]


PROTOCOL = Model("netsum.pml", {"FAULT": Fault, "REMEDY": Remedy})


@dataclass(frozen=True)
class Parameters:
    """A model reads each field from the environment."""

    def environment(self) -> dict[str, str]:
        return {field.name.upper(): str(int(getattr(self, field.name))) for field in fields(self)}


@dataclass(frozen=True)
class Instance(Parameters):
    """The model's parameters. network.pml says what they mean, and how large they may be."""

    faults: Fault
    budget: int = 1
    ranks: int = 2
    chunks: int = 1
    ring: int = 1
    slots: int = 1
    seqs: int = 16
    reducers: int = 0
    """0 for every rank."""
    owned: bool = False
    divided: int = 0
    removed: Remedy = Remedy(0)  # noqa: RUF009

    def environment(self) -> dict[str, str]:
        return super().environment() | {"REDUCERS": str(self.reducers or self.ranks)}


@dataclass(frozen=True)
class Search:
    """The result of searching one instance."""

    violated: str | None
    """The property's name. The search stops at the first violation."""
    states: int
    exhaustive: bool

    def shows(self, violated: str | None) -> bool:
        """Only an exhaustive search shows that nothing is violated."""
        return self.violated == violated and (self.exhaustive or violated is not None)


class Verifier:
    """The compiled model."""

    def __init__(self, folder: Path, optimization: str = "-O2", model: Model = PROTOCOL) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        for source in SOURCES.glob("*.pml"):
            shutil.copy(source, folder)
        bits = [
            f"-D{prefix}_{flag.name}={flag.value}"
            for prefix, flags in model.flags.items()
            for flag in flags
        ]
        self._run(["spin", *bits, "-a", model.source])
        # No step is independent of the others, so there is nothing to reduce.
        options = ["-DNOREDUCE", "-DNOFAIR", f"-DMEMLIM={MOST_MEGABYTES}"]
        self._run(["cc", optimization, "-w", *options, "pan.c", "-o", "pan"])

    def _run(self, command: list[str], environment: dict[str, str] | None = None) -> str:
        done = subprocess.run(
            command, cwd=self._folder, env=environment, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def search(self, instance: Parameters) -> Search:
        output = self._run(["./pan", "-a", "-n", "-w18"], instance.environment())
        counts = re.search(r"errors: (\d+)\s+(\S+) states, stored", output)
        if not counts:
            raise RuntimeError(f"the verifier gave no verdict:\n{output}")
        violated = None
        if int(counts[1]):
            cause = re.findall(r"pan:1: (?:assertion violated )?(.*?) \(at depth", output)[0]
            violated = "progress" if cause == "acceptance cycle" else cause
        cut_short = "Search not completed" in output or "max search depth too small" in output
        return Search(violated, int(float(counts[2])), not cut_short)

    def replay(self, instance: Parameters) -> str:
        """The steps that led to the last search's violation, which was of this instance."""
        output = self._run(["./pan", "-r", "-S", "-n"], instance.environment())
        return output.partition("spin: trail ends")[0]
