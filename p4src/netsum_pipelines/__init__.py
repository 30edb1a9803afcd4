"""p4c's output for the shipped builds of the data plane, one folder for each word count."""

from pathlib import Path

DEFAULT_WORDS = 360
SHIPPED_WORDS = (32, 64, 304, 344, 360, 2048)
PROGRAM = "netsum.json"
P4INFO = "netsum.p4info.txtpb"


def shipped(words: int = DEFAULT_WORDS) -> Path:
    """The folder that holds PROGRAM and P4INFO for a shipped build."""
    if words not in SHIPPED_WORDS:
        choices = ", ".join(map(str, SHIPPED_WORDS))
        raise ValueError(f"no shipped build has {words} words a packet; choose from {choices}")
    return Path(__file__).parent / f"w{words}"
