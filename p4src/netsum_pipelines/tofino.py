"""Compiles the TNA program and reports its fit: `python -m netsum_pipelines.tofino`."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from netsum_os.files import write_whole
from netsum_pipelines import GENERATED, P4INFO, device_config
from netsum_pipelines.compile import DIGEST, SOURCES, CompileError, source_digest

TOP = "netsum_tna.p4"
REPORT = "fit.json"
DEVICE_CONFIG = "device_config.bin"
COMPILER, ASSEMBLER = "p4c-barefoot", "bfas"
SLOT_BITS = 14
_SIZES = {"SLOT_BITS": SLOT_BITS, "TRACKER_BITS": 15, "PAGES": 2048}
"""The tracker's two registers share a stage, whose 48 map RAMs hold no larger power of two."""


@dataclass(frozen=True)
class Chip:
    """A generation of Tofino, and the build that fits it."""

    generation: int
    target: str
    architecture: str
    words: int

    @property
    def name(self) -> str:
        return f"Tofino {self.generation}"

    @property
    def defines(self) -> dict[str, int]:
        return {"__TARGET_TOFINO__": self.generation, "WORDS": self.words, **_SIZES}

    @property
    def folder(self) -> Path:
        """Holds the P4Info and the report of its last fit."""
        return GENERATED / f"tofino{self.generation}"


CHIPS = (Chip(1, "tofino", "tna", 32), Chip(2, "tofino2", "t2na", 64))


@dataclass(frozen=True)
class Fit:
    """The compiler's account of one pipe."""

    compiler: str
    words: int
    slots: int
    resources: dict[str, list[int]]
    """Used, and available."""
    defines: dict[str, int]
    parser_matches: bool
    """False if the compiler left the parser's matches out. The stages fit, but nothing works."""

    @classmethod
    def load(cls, chip: Chip) -> "Fit":
        return cls(**json.loads((chip.folder / REPORT).read_text()))


def count_resources(mau: dict[str, Any]) -> dict[str, list[int]]:
    """From the compiler's resources.json. Raises CompileError if the chip has too little of one.

    The compiler itself succeeds when it runs out of stages, and places tables past the last.
    """
    stages, available = mau["mau_stages"], mau["nStages"]
    resources = {"Stages": [max(stage["stage_number"] for stage in stages) + 1, available]}
    for name, key, units in (
        ("Stateful ALUs", "meter_alus", "meters"),
        ("SRAM blocks", "rams", "srams"),
        ("TCAM blocks", "tcams", "tcams"),
    ):
        shape = stages[0][key]
        each = shape.get("nAlus") or shape["nRows"] * shape["nColumns"]
        resources[name] = [sum(len(stage[key][units]) for stage in stages), each * available]
    for name, (used, limit) in resources.items():
        if used > limit:
            raise CompileError(f"the program does not fit: {name}: {used} of {limit}")
    return resources


def placed_words(mau: dict[str, Any]) -> int:
    """The registers of payload words that were given an ALU."""
    alus = (alu for stage in mau["mau_stages"] for alu in stage["meter_alus"]["meters"])
    users = {usage["used_by"] for alu in alus for usage in alu["usages"]}
    return sum(bool(re.search(r"\.w\d+_[01]*$", user)) for user in users)


def _run(tool: str, *arguments: str) -> None:
    done = subprocess.run([tool, *arguments], cwd=SOURCES, capture_output=True, text=True)
    if done.returncode != 0:
        raise CompileError(f"{tool} refused the program:\n{done.stdout}{done.stderr}")


def compile_for(chip: Chip, output: Path) -> Fit:
    """Compiles and assembles into output. Raises CompileError unless the program fits."""
    (output / DEVICE_CONFIG).unlink(missing_ok=True)
    _run(
        COMPILER,
        *("--target", chip.target, "--arch", chip.architecture, "-g", "-o", str(output)),
        *(f"-D{name}={value}" for name, value in chip.defines.items()),
        *("--Wdisable=unused", "--Wdisable=uninitialized-out-param"),
        *("--p4runtime-force-std-externs", "--p4runtime-files", str(output / P4INFO)),
        TOP,
    )
    pipe = output / "pipe"
    mau = json.loads((pipe / "logs/resources.json").read_text())["resources"]["mau"]
    resources = count_resources(mau)
    if (words := placed_words(mau)) != chip.words:
        raise CompileError(f"only {words} of {chip.words} words have an ALU")
    assembly = pipe / Path(TOP).with_suffix(".bfa")
    _run(ASSEMBLER, "--no-warn", "--target", chip.target, "-o", str(pipe), str(assembly))
    version = json.loads((output / "manifest.json").read_text())["compiler_version"].split()[0]
    matches = re.search(r"match: \[ *(half|byte)", assembly.read_text()) is not None
    if matches:
        binary, context = pipe / f"{chip.target}.bin", pipe / "context.json"
        device_config.check((output / P4INFO).read_text(), context.read_bytes())
        packed = device_config.pack(binary.read_bytes(), context.read_bytes())
        write_whole(output / DEVICE_CONFIG, packed)
    return Fit(version, words, 1 << SLOT_BITS, resources, chip.defines, matches)


def table(fits: dict[Chip, Fit]) -> str:
    """In Markdown, as p4src/README.md has it."""
    columns = [
        {
            "": chip.name,
            "Words a packet": f"{fit.words}",
            "Slots": f"{fit.slots:,}",
            **{name: f"{used:,} of {limit:,}" for name, (used, limit) in fit.resources.items()},
            "Compiler": fit.compiler,
        }
        for chip, fit in fits.items()
    ]
    rows = [f"| {' | '.join([key, *(column[key] for column in columns)])} |" for key in columns[0]]
    return "\n".join([rows[0], "|---" + "|--:" * len(columns) + "|", *rows[1:]])


def _fit(chip: Chip, keep: Path | None) -> Fit:
    digest = source_digest()
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(keep or scratch).absolute() / chip.folder.name
        output.mkdir(parents=True, exist_ok=True)
        # The digest says that the output can be run, so a failed or faulty compile leaves none.
        (output / DIGEST).unlink(missing_ok=True)
        fit = compile_for(chip, output)
        if fit.parser_matches:
            write_whole(output / DIGEST, f"{digest}\n".encode())
        chip.folder.mkdir(exist_ok=True)
        write_whole(chip.folder / P4INFO, (output / P4INFO).read_bytes())
    write_whole(chip.folder / REPORT, json.dumps(asdict(fit), indent=2).encode() + b"\n")
    write_whole(chip.folder / DIGEST, f"{digest}\n".encode())
    return fit


def main() -> int:
    parser = argparse.ArgumentParser(description="Compile the data plane for Tofino 1 and 2.")
    parser.add_argument("--chip", type=int, choices=(1, 2), help="only this generation")
    kept = f"keep the compiler's output, and the {DEVICE_CONFIG} that a controller loads"
    parser.add_argument("--output", type=Path, metavar="DIR", help=kept)
    args = parser.parse_args()
    if missing := [tool for tool in (COMPILER, ASSEMBLER) if shutil.which(tool) is None]:
        print(
            f"netsum: not on PATH: {', '.join(missing)}. They are p4c's Tofino back end: "
            "https://github.com/p4lang/p4c/tree/main/backends/tofino",
            file=sys.stderr,
        )
        return 2
    fits = {}
    for chip in (chip for chip in CHIPS if args.chip in (None, chip.generation)):
        print(f"compiling p4src/ for {chip.name}, which takes minutes", file=sys.stderr)
        try:
            fits[chip] = _fit(chip, args.output)
        except (CompileError, OSError) as error:
            print(f"netsum: {chip.name}: {error}", file=sys.stderr)
            return 1
        if not fits[chip].parser_matches:
            print(
                f"netsum: {chip.name}: the program fits, but this {COMPILER} left the parser's "
                "matches out. Do not load its output: see p4src/README.md",
                file=sys.stderr,
            )
    print(table(fits))
    return 0


if __name__ == "__main__":
    sys.exit(main())
