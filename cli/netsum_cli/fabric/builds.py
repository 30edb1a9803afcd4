"""Finds the files of the build that the FABRIC flags name."""

from pathlib import Path

from netsum_cli.errors import UsageError
from netsum_cli.fabric.options import FabricOptions
from netsum_pipelines import DEFAULT_WORDS, P4INFO, PROGRAM, SHIPPED_WORDS, shipped


def _find(folder: Path, usual: str, what: str, *patterns: str) -> Path:
    """The file with the usual name, or else the only one of its kind."""
    if (folder / usual).is_file():
        return folder / usual
    found = sorted({path for pattern in patterns for path in folder.glob(pattern)})
    if len(found) != 1:
        raise UsageError(f"{folder} must hold one {what}, such as {usual}; it has {len(found)}")
    return found[0]


def pipeline_files(options: FabricOptions) -> tuple[Path, Path]:
    """p4c's program and its P4Info."""
    folder = options.pipeline or shipped(options.words or DEFAULT_WORDS)
    if not folder.is_dir():
        raise UsageError(f"{folder}: not a folder of p4c's output")
    return (
        _find(folder, PROGRAM, "BMv2 JSON file", "*.json"),
        _find(folder, P4INFO, "text P4Info", "*.txtpb", "*p4info*.txt"),
    )


def lent_build(words: int) -> tuple[Path, Path] | None:
    """What a lender with no --pipeline runs."""
    return pipeline_files(FabricOptions(words=words)) if words in SHIPPED_WORDS else None
