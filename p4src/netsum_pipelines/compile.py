"""Recompiles the shipped builds: `python -m netsum_pipelines.compile [--if-stale]`."""

import argparse
import hashlib
import json
import lzma
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from netsum_os.files import write_whole
from netsum_pipelines import P4INFO, PROGRAM, SHIPPED_WORDS, stored

SOURCES = Path(__file__).parent.parent
TOP = "netsum_v1model.p4"
DIGEST = "sources.sha256"


class CompileError(Exception):
    """p4c is missing, or refused the program."""


def source_digest(sources: Path = SOURCES) -> str:
    """A digest of the P4 files' names and text. Line endings do not count."""
    digest = hashlib.sha256()
    for path in sorted(sources.rglob("*.p4")):
        digest.update(path.relative_to(sources).as_posix().encode() + b"\0")
        digest.update(path.read_bytes().replace(b"\r\n", b"\n") + b"\0")
    return digest.hexdigest()


def is_stale(build: Path, sources: Path = SOURCES) -> bool:
    """Whether the sources changed since the build. An installed package has none to change."""
    if not (sources / TOP).exists():
        return False
    recorded = build / DIGEST
    return not recorded.exists() or recorded.read_text().strip() != source_digest(sources)


def _without_positions(node: Any) -> Any:
    """Source positions are most of p4c's JSON, and would change it with every edited comment."""
    if isinstance(node, dict):
        return {key: _without_positions(v) for key, v in node.items() if key != "source_info"}
    if isinstance(node, list):
        return [_without_positions(item) for item in node]
    return node


def compile_build(words: int) -> None:
    """Compiles a shipped build again from the sources. It is left as it was if p4c fails."""
    compiler = shutil.which("p4c-bm2-ss")
    if compiler is None:
        raise CompileError(
            "p4c is needed to compile p4src/, and p4c-bm2-ss is not on PATH. "
            "Install the P4 project's p4lang-p4c package: https://github.com/p4lang/p4c#installation"
        )
    digest, output = source_digest(), stored(words)
    with tempfile.TemporaryDirectory() as scratch:
        program, p4info = Path(scratch, PROGRAM), Path(scratch, P4INFO)
        # The protocol's constants are listed whole, though the switch does not need them all.
        command = [compiler, f"-DWORDS={words}", "--Wdisable=unused", TOP]
        command += ["--p4runtime-files", str(p4info), "-o", str(program)]
        if subprocess.run(command, cwd=SOURCES).returncode != 0:
            raise CompileError(f"p4c could not compile {SOURCES / TOP}")
        stripped = _without_positions(json.loads(program.read_text()))
        output.mkdir(parents=True, exist_ok=True)
        compact = json.dumps(stripped, separators=(",", ":")).encode() + b"\n"
        for name, data in ((PROGRAM, compact), (P4INFO, p4info.read_bytes())):
            write_whole(output / f"{name}.xz", lzma.compress(data))
    write_whole(output / DIGEST, f"{digest}\n".encode())


def main() -> int:
    parser = argparse.ArgumentParser(description="Recompile the shipped builds with p4c.")
    parser.add_argument("--if-stale", action="store_true", help="only those behind the sources")
    only_stale = parser.parse_args().if_stale
    try:
        for words in SHIPPED_WORDS:
            if not only_stale or is_stale(stored(words)):
                print(f"compiling p4src/ for {words} words a packet", file=sys.stderr)
                compile_build(words)
    except CompileError as error:
        print(f"netsum: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
