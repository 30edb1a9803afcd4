"""`make tofino-traces`: records each case from Intel's model, after a change to the P4."""

import argparse
import lzma
import os
import shutil
import subprocess
import sys
from pathlib import Path

from p4src.tofino import stf
from p4src.tofino.cases import CASES
from p4src.tofino.harness import HARNESSES, model

from netsum_pipelines.compile import is_stale, source_digest
from netsum_pipelines.tofino import CHIPS

FOLDER = Path(__file__).parent / "traces"
OUTPUT = "NETSUM_TOFINO_OUTPUT"
"""Names the folder in which `make tofino ARGS="--output DIR"` left the compiler's output."""
SEED = 1


def trace_path(chip, case):
    return FOLDER / chip.folder.name / f"{case}.stf.xz"


def _heading():
    return f"# sources {source_digest()}"


def recorded(chip, case):
    """The lines of a trace, which must be of today's P4."""
    path, remedy = trace_path(chip, case), "run `make tofino-traces`, with Intel's model on PATH"
    assert path.exists(), f"{chip.name} has no trace of {case}: {remedy}"
    heading, *lines = lzma.decompress(path.read_bytes()).decode().splitlines()
    assert heading == _heading(), f"the P4 has changed: {remedy}"
    return lines


def has_model(chip):
    return shutil.which(HARNESSES[chip.generation]) is not None


def compiled(chip):
    """The folder of the compiler's output, which must be of today's P4."""
    remedy = f'run `make tofino ARGS="--output DIR"`, and set {OUTPUT} to DIR'
    assert os.environ.get(OUTPUT), f"the model needs the compiled program: {remedy}"
    folder = Path(os.environ[OUTPUT]) / chip.folder.name
    assert not is_stale(folder), f"{folder} was not compiled from today's P4: {remedy}"
    return folder


def compile_if_stale(chip):
    output = Path(os.environ[OUTPUT])
    if is_stale(output / chip.folder.name):
        options = ["--chip", str(chip.generation), "--output", output]
        if status := subprocess.call([sys.executable, "-m", "netsum_pipelines.tofino", *options]):
            sys.exit(status)


def main():
    parser = argparse.ArgumentParser(prog="make tofino-traces", description=__doc__)
    parser.add_argument("--chip", type=int, choices=(1, 2), help="only this generation")
    parser.add_argument("--case", choices=CASES, action="append", help="only these cases")
    parser.add_argument("--compile-only", action="store_true", help="for the models on PATH")
    args = parser.parse_args()
    if not os.environ.get(OUTPUT):
        parser.error(f"{OUTPUT} must name a folder for the compiler's output")
    chips = [chip for chip in CHIPS if args.chip in (None, chip.generation)]
    for chip in filter(has_model, chips):
        compile_if_stale(chip)
    for chip in () if args.compile_only else chips:
        if not has_model(chip):
            sys.exit(f"recording needs the model, and {HARNESSES[chip.generation]} is not on PATH")
        for case in args.case or CASES:
            with model(chip, compiled(chip)) as switch:
                lines = [_heading(), *stf.play(switch, CASES[case](chip.words, SEED)), ""]
            path = trace_path(chip, case)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(lzma.compress("\n".join(lines).encode()))
            print(f"recorded {path}")


if __name__ == "__main__":
    main()
