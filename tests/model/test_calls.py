"""Spin proves the queue of calls, and finds the bug when a rule is taken out."""

import shutil

import pytest

from model.calls import QUEUE, SMALL
from model.verifier import Verifier


@pytest.mark.skipif(not shutil.which("spin"), reason="spin is not on PATH")
def test_spin_gives_the_expected_verdicts(tmp_path):
    verifier = Verifier(tmp_path, "-O0", QUEUE)
    for case in SMALL:
        search = verifier.search(case.instance)
        assert search.shows(case.violated), (case.name, search)
