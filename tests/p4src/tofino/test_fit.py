"""The committed account of the Tofino builds. `make tofino` writes it."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import pytest
from support.paths import ROOT

from netsum_pipelines import P4INFO, SHIPPED_WORDS, tofino
from netsum_pipelines.compile import CompileError, is_stale
from netsum_pipelines.tofino import CHIPS, Fit, count_resources, table


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.target)
def test_the_fit_is_of_these_sources(chip):
    assert not is_stale(chip.folder), "p4src/ changed since its last fit: run `make tofino`"
    fit = Fit.load(chip)
    assert fit.defines == chip.defines
    assert fit.parser_matches, "the compiler dropped the parser's matches: see p4src/README.md"


def test_the_manual_has_the_compilers_figures():
    page = (ROOT / "p4src/README.md").read_text(encoding="utf-8")
    assert table({chip: Fit.load(chip) for chip in CHIPS}) in page


def test_the_protocol_tests_run_with_tofinos_words():
    assert Fit.load(CHIPS[0]).words in SHIPPED_WORDS


def resources(*numbers):
    stage = {
        "meter_alus": {"nAlus": 4, "meters": [{}] * 3},
        "rams": {"nRows": 8, "nColumns": 10, "srams": [{}] * 5},
        "tcams": {"nRows": 12, "nColumns": 2, "tcams": []},
    }
    return {"nStages": 12, "mau_stages": [{"stage_number": n, **stage} for n in numbers]}


def test_a_table_past_the_last_stage_does_not_fit():
    assert count_resources(resources(0, 11)) == {
        "Stages": [12, 12],
        "Stateful ALUs": [6, 48],
        "SRAM blocks": [10, 960],
        "TCAM blocks": [0, 288],
    }
    with pytest.raises(CompileError, match="does not fit: Stages: 13 of 12"):
        count_resources(resources(0, 12))


def make_tofino(path):
    command = [sys.executable, "-m", "netsum_pipelines.tofino"]
    return subprocess.run(
        command, env=os.environ | {"PATH": str(path)}, capture_output=True, text=True
    )


def test_a_missing_compiler_is_named(tmp_path):
    done = make_tofino(tmp_path)
    assert done.returncode == 2 and "not on PATH: p4c-barefoot, bfas" in done.stderr


def test_a_refusal_fails_and_keeps_the_last_fit(tmp_path):
    before = Fit.load(CHIPS[0])
    for tool in ("p4c-barefoot", "bfas"):
        (tmp_path / tool).write_text("#!/bin/sh\necho PHV allocation failed >&2; exit 3\n")
        (tmp_path / tool).chmod(0o755)
    done = make_tofino(tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Tofino 1" in done.stderr and "PHV allocation failed" in done.stderr
    assert Fit.load(CHIPS[0]) == before


@pytest.mark.parametrize("fault", ["refusal", "no parser matches"])
def test_output_that_cannot_run_is_stale_and_so_is_compiled_again(tmp_path, monkeypatch, fault):
    fit = Fit.load(CHIPS[0])

    def compile_for(chip, output):
        (output / P4INFO).touch()
        if fit is None:
            raise CompileError("it does not fit")
        return fit

    monkeypatch.setattr(tofino, "GENERATED", tmp_path)
    monkeypatch.setattr(tofino, "compile_for", compile_for)
    tofino._fit(CHIPS[0], kept := tmp_path / "kept")
    assert not is_stale(kept / "tofino1")
    fit = None if fault == "refusal" else replace(fit, parser_matches=False)
    with suppress(CompileError):
        tofino._fit(CHIPS[0], kept)
    assert is_stale(kept / "tofino1")
