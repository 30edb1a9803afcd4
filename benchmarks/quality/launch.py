"""Starts the ranks on ordinary hosts, with no spare and nothing set."""

import json
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from benchmarks.quality import data
from benchmarks.quality.runs import RANKS, RATE, Run
from netsum_cli.launch.workers import python_module
from netsum_testbed import LinkSettings
from netsum_testbed.hosts import run_ranks
from netsum_testbed.lan import Lan

_READERS = {"bert": data.subjectivity, "convnet": data.fashion_mnist}
_MOST_SECONDS_A_RUN = 1800


def measure(planned: Sequence[Run], folders: Mapping[str, Path], results: Path) -> None:
    """The runs are all timed, or all whole. The hosts cannot download, so they read one file."""
    for name in [name for name in os.environ if name.startswith("NETSUM_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as prepared:
        for model in {run.model for run in planned}:
            torch.save(tuple(_READERS[model](folders[model])), Path(prepared, model))
        wanted = [run.model_dump(exclude_defaults=True) for run in planned]
        job = {"runs": wanted, "data": prepared, "results": str(results.resolve())}
        command = python_module("benchmarks.quality.rank", json.dumps(job))
        variables = {"PYTHONPATH": ":".join(sys.path), "OMP_NUM_THREADS": "1"}
        with Lan(RANKS, LinkSettings(rate=RATE) if planned[0].timed_steps else None) as lan:
            run_ranks(lan.hosts, command, "quality", variables, _MOST_SECONDS_A_RUN * len(planned))
