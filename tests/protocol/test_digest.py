import shutil

import pytest

from netsum_pipelines import SHIPPED_WORDS, stored
from netsum_pipelines.compile import SOURCES, TOP, is_stale


@pytest.mark.parametrize("words", SHIPPED_WORDS)
def test_the_committed_output_matches_the_sources(words):
    assert (SOURCES / TOP).exists()
    assert not is_stale(stored(words)), "p4src/ changed since p4c last ran: run `make p4`"


def test_an_edit_is_noticed_but_line_endings_are_not(tmp_path):
    sources = shutil.copytree(
        SOURCES, tmp_path / "p4src", ignore=shutil.ignore_patterns("netsum_pipelines")
    )
    stage = sources / "shared/slots.p4"
    stage.write_bytes(stage.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    assert not is_stale(stored(360), sources)
    stage.write_bytes(stage.read_bytes().replace(b"==", b"!=", 1))
    assert is_stale(stored(360), sources)
