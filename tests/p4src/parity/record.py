"""`make traces`: records a trace from BMv2 for each shipped build, after a change to the P4."""

import json
import lzma
import shutil
import sys
from pathlib import Path

from p4src.parity import traffic
from p4src.parity.switches import BMV2, bmv2, replay

from netsum_pipelines import SHIPPED_WORDS, stored
from netsum_pipelines.compile import DIGEST, is_stale

FOLDER = Path(__file__).parent


def trace_path(words):
    return FOLDER / f"w{words}.json.xz"


def built_from(words):
    return (stored(words) / DIGEST).read_text().strip()


def recorded(words):
    """The build's trace, which must be of today's P4."""
    path, remedy = trace_path(words), "run `make traces`, with BMv2 on PATH"
    assert path.exists(), f"the build of {words} words has no trace: {remedy}"
    trace = json.loads(lzma.decompress(path.read_bytes()))
    assert trace["sources"] == built_from(words), f"the P4 has changed: {remedy}"
    return trace


def main():
    if not shutil.which(BMV2):
        sys.exit(f"recording needs BMv2, and {BMV2} is not on PATH")
    if any(is_stale(stored(words)) for words in SHIPPED_WORDS):
        sys.exit("the shipped builds are behind the P4: run `make p4`")
    for words in SHIPPED_WORDS:
        steps = traffic.steps(words, chunks=30, policy="preempt", seed=words, period=7)
        with bmv2(words) as switch:
            trace = {"sources": built_from(words), "steps": steps, **replay(switch, words, steps)}
        trace_path(words).write_bytes(lzma.compress(json.dumps(trace).encode()))
        print(f"recorded {trace_path(words)}")
    for unused in set(FOLDER.glob("w*.json.xz")) - set(map(trace_path, SHIPPED_WORDS)):
        unused.unlink()


if __name__ == "__main__":
    main()
