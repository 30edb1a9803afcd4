"""Fuzzes the packet parsers and the pipeline loader. A failing input is left in build/fuzz/."""

import argparse
import importlib.util
import random
import re
import shutil
import subprocess
import sys

from fuzz import corpus, loader
from fuzz.targets import TARGETS, build
from support.paths import ROOT

from netsum_softswitch.translator import translate

BUILD = ROOT / "build/fuzz"
C_TARGETS = {target.name: target for target in TARGETS}
NAMES = (*C_TARGETS, "loader")


def holds(path, text):
    return path.exists() and path.read_text() == text


def prepare(name, folder):
    """The command that fuzzes, and its first inputs."""
    if name == "loader":
        longest = loader.MOST_EDITS * loader.EDIT.size
        return [sys.executable, "-m", "fuzz.loader_main", f"-max_len={longest}"], []
    target = C_TARGETS[name]
    sources, place = target.sources(), folder / "source"
    program = place / "target"
    if not (program.exists() and all(holds(place / file, text) for file, text in sources.items())):
        program.unlink(missing_ok=True)
        build(sources, place, "clang", "-O1", "-fsanitize=fuzzer")
    return [program, "-max_len=600"], list(target.seeds())


def call(command, log):
    with log.open("w") as output:
        failed = subprocess.run(command, stdout=output, stderr=output).returncode
    text = log.read_text(errors="replace")
    if failed:
        sys.exit(f"{text[-5000:]}\nThe whole report is in {log}")
    return text


def read(folder):
    return [path.read_bytes() for path in sorted(folder.iterdir())]


def run_accepted(inputs, count, folder):
    accepted = {translate(each[0]).source: each for each in map(loader.load, inputs) if each}
    for program, _ in accepted.values():
        loader.check_syntax(program, folder)
    chosen = random.sample(list(accepted.values()), min(count, len(accepted)))
    for loaded in chosen:
        loader.run(loaded, folder)
    print(f"loader: {len(accepted)} different programs are valid C, and {len(chosen)} of them ran")


def fuzz(name, arguments):
    folder = BUILD / name
    found, least = folder / "found", folder / "least"
    found.mkdir(parents=True, exist_ok=True)
    command, seeds = prepare(name, folder)
    for number, seed in enumerate([*seeds, *corpus.load(name)]):
        (found / f"seed-{number}").write_bytes(seed)
    command += ["-timeout=20", "-len_control=0", "-print_funcs=0", f"-artifact_prefix={folder}/"]
    log = call([*command, f"-max_total_time={arguments.seconds}", found], folder / "log")
    runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", log)[-1]
    print(f"{name}: {int(runs):,} inputs, {int(edges):,} edges, no failure", flush=True)
    if name == "loader":
        run_accepted(read(found), arguments.programs, folder / "program")
    if arguments.keep and name == "loader":
        corpus.save(name, set(read(found)))  # Atheris gives a merge no coverage to go by.
    elif arguments.keep:
        shutil.rmtree(least, ignore_errors=True)
        least.mkdir()
        call([*command, "-merge=1", least, found], folder / "log")
        corpus.save(name, read(least))


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument(
        "--programs", type=int, default=20, help="accepted programs to run (default: 20)"
    )
    parser.add_argument("--keep", action="store_true", help="rewrite the committed corpus")
    arguments = parser.parse_args()
    names = set(arguments.targets or NAMES)
    if not names <= set(NAMES):
        parser.error(f"the targets are {', '.join(NAMES)}")
    if arguments.seconds < 1 or arguments.programs < 0:
        parser.error("--seconds is at least 1, and --programs at least 0")
    if names & set(C_TARGETS) and not shutil.which("clang"):
        parser.error("clang is not on PATH (Debian and Ubuntu: apt install clang libclang-rt-dev)")
    if "loader" in names and not importlib.util.find_spec("atheris"):
        parser.error("the loader's fuzzer needs Atheris: pip install atheris")
    for name in sorted(names, key=NAMES.index):
        fuzz(name, arguments)


if __name__ == "__main__":
    main()
