"""Spin proves the small instances, and finds the bug when a remedy is taken out."""

import shutil

import pytest

from model.instances import HAZARDS, SMALL
from model.verifier import Remedy, Verifier


@pytest.fixture(scope="module")
def verifier(tmp_path_factory):
    if not shutil.which("spin"):
        pytest.skip("spin is not on PATH")
    return Verifier(tmp_path_factory.mktemp("model"), "-O0")


@pytest.mark.parametrize("case", SMALL, ids=lambda case: case.name)
def test_spin_gives_the_expected_verdict(verifier, case):
    search = verifier.search(case.instance)
    assert search.shows(case.violated), search


def test_every_remedy_is_part_of_a_removal_that_breaks_something():
    breaking = [removed for each in HAZARDS for removed, broken in each.without.items() if broken]
    assert all(any(remedy & removed for removed in breaking) for remedy in Remedy)
