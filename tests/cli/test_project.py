"""The demo, and what `make` says on a machine that lacks something."""

import shutil
import subprocess
import sys

import pytest
from support.paths import ROOT


def test_the_demo_trains_two_jobs_that_preempt(cli):
    pytest.importorskip("sklearn")
    demo = [sys.executable, ROOT / "examples/demo.py"]
    done = subprocess.run(demo, env=cli.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = [
        line.split() for line in done.stdout.splitlines() if line.startswith(("large ", "small "))
    ]
    assert len(rows) == 2
    for _, _, accuracy, distance, switch_chunks, _, _ in rows:
        assert float(accuracy.rstrip("%")) > 95
        assert float(distance) < 1e-5
        assert switch_chunks != "0"
    assert any(row[-1] != "0" for row in rows)


@pytest.mark.parametrize(
    ("program", "script", "message"),
    [
        ("uname", "echo Darwin", "this system is Darwin"),
        ("cc", None, "apt install build-essential"),
        ("python3", None, "python3 is not on PATH"),
        ("python3", "echo Python 3.8.10; exit 1", "python3 is Python 3.8.10"),
        ("python3", 'case "$2" in *ensurepip*) exit 1;; esac', "apt install python3-venv"),
    ],
)
def test_make_demo_names_what_is_missing(tmp_path, program, script, message):
    checkout, path = tmp_path / "my checkout", tmp_path / "bin"
    shutil.copytree(ROOT / "tools", checkout / "tools")
    for name in ("Makefile", "pyproject.toml", "requirements.lock"):
        shutil.copy(ROOT / name, checkout)
    path.mkdir()
    for name in ("cat", "cksum", "dirname", "make"):
        (path / name).symlink_to(shutil.which(name))
    for name, body in {"uname": "echo Linux", "cc": ":", "python3": ":", program: script}.items():
        if body:
            (path / name).write_text(f"#!/bin/sh\n{body}\n")
            (path / name).chmod(0o755)
    done = subprocess.run(
        ["make", "demo"], cwd=checkout, env={"PATH": str(path)}, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert message in done.stderr
    assert not (checkout / ".venv").exists()
