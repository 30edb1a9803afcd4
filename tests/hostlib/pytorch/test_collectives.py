"""One launch of programs/checks.py under `netsum run`, and what its three ranks reported."""

import json
import re
from pathlib import Path

import pytest
from support.paths import TESTS
from support.pytorch import GLOO_CASES

FORKED = TESTS / "support/forked.py"
PATHS = ("shared", "switch")


def checks_in(program):
    return re.findall(
        r"@check\ndef (\w+)", (Path(__file__).parent / "programs" / program).read_text()
    )


CHECKS = [
    (path, name)
    for path in PATHS
    for name in checks_in("checks.py")
    if name.startswith(path) or not name.startswith(PATHS)
] + [("quarter", name) for name in checks_in("quarter.py")]


@pytest.fixture(scope="module")
def reports(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    done = python("-m", "netsum_cli", "run", "-n", 1, "--", FORKED, 3, "checks.py", folder)
    assert "Traceback" not in done.stderr and "chunks summed in the switch" in done.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]


def rows_of(reports, path):
    return [row for report in reports for row in report[path]["matrix"]]


@pytest.mark.parametrize(("path", "name"), CHECKS)
def test_check(reports, path, name):
    if name.startswith("cuda") and not reports[0]["cuda"]:
        pytest.skip("needs a CUDA GPU")
    if (outcome := reports[0][path][name]).startswith("skipped: "):
        pytest.skip(outcome.removeprefix("skipped: "))
    for report in reports:
        assert report[path][name] == "passed", report[path][name]


@pytest.mark.parametrize("path", PATHS)
def test_what_gloo_supports_gives_gloos_result(reports, path):
    supported = [row for row in rows_of(reports, path) if not row["gloo_refusal"]]
    assert len(supported) > 3 * GLOO_CASES
    assert [row for row in supported if not row["agrees"]] == []


def test_on_one_host_everything_goes_through_shared_memory(reports):
    for row in rows_of(reports, "shared"):
        assert row["chunks"] == row["gloo_calls"] == 0, row
        assert row["refusal"] or row["shared_bytes"] > 0 or not row["for_switch"], row


def test_the_statistics_say_what_went_where(reports):
    for row in (rows := rows_of(reports, "switch")):
        if row["refusal"]:
            assert row["chunks"] == 0, row
        elif not row["for_switch"]:
            assert row["gloo_calls"] and row["chunks"] == 0, row
        else:
            # One chunk opens a call. Reducers finish a max or a min, and a sum of bools is a max.
            assert row["gloo_calls"] == 0 and row["chunks"] > 1, row
    sums = [r for r in rows if r["case"][2] not in ("MAX", "MIN") and r["case"][1] != "bool"]
    assert sum(r["switch_chunks"] for r in sums) > 0.9 * sum(r["chunks"] for r in sums)
