import contextlib
import importlib
import json
import os
import re
import subprocess
import sys

import pytest
from support.paths import ROOT, TESTS

from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions

torch = pytest.importorskip("torch")
pytest.importorskip("pytorch_optimizer")

EXAMPLES = ROOT / "examples"
FORKED = TESTS / "support/forked.py"


@pytest.fixture
def launch():
    """Starts an example as a job of two ranks. Every job has the same switch."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("NETSUM_")}
    with contextlib.ExitStack() as stack:
        env["NETSUM_CONTROLLER"] = stack.enter_context(embedded_fabric(FabricOptions()))

        def start(script, *args, **more):
            command = [sys.executable, "-m", "netsum_cli", "run", "-n1", "--", FORKED, "2"]
            process = subprocess.Popen(
                [*command, EXAMPLES / script, *args],
                env=env | more,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def output(process):
    stdout, _ = process.communicate()
    assert process.returncode == 0, stdout
    return stdout


@pytest.fixture
def cached_models():
    hub = pytest.importorskip("huggingface_hub")
    if not importlib.util.find_spec("transformers"):
        pytest.skip("transformers is not installed")
    for name in ("timm/resnet18.a1_in1k", "distilbert/distilgpt2"):
        try:
            hub.snapshot_download(
                name, allow_patterns=["model.safetensors", "config.json", "tokenizer.json"]
            )
        except (OSError, hub.errors.HfHubHTTPError) as error:
            pytest.skip(f"{name} could not be downloaded: {type(error).__name__}")


@pytest.mark.timeout(600)
def test_two_real_models_share_the_switch_and_track_gloo(cached_models, launch):
    jobs = [
        launch("fine_tune.py", *job, "--against=gloo", "--json", HF_HUB_OFFLINE="1")
        for job in (("resnet18", "--steps=6"), ("distilgpt2", "--steps=2"))
    ]
    for job in jobs:
        ours, theirs = json.loads(output(job))
        assert (ours["backend"], theirs["backend"]) == ("netsum", "gloo")
        assert ours["losses"] == pytest.approx(theirs["losses"], abs=2e-4)
        assert ours["final_loss"] == pytest.approx(theirs["final_loss"], abs=2e-4)
        assert ours["final_loss"] < ours["losses"][0] - 0.1
        assert ours["switch_chunks"] > len(ours["losses"]) * ours["gradient_bytes"] / 1440 / 4
        assert theirs["switch_chunks"] == 0


def test_lars_in_half_precision_keeps_the_small_batchs_accuracy(launch):
    printed = output(launch("large_batch.py", "--seeds=3", "--rates", "0.01", "0.1", "1"))
    small, _, large = map(float, re.findall(r"^(?:SGD|LARS) +\d+ +\S+ +(\S+)%", printed, re.M))
    assert small > 96
    assert large >= small - 1
    chunks, sent = map(
        int, re.search(r"summed (\d+) chunks. Rank 0 sent (\d+) B", printed).groups()
    )
    weights, steps = 26_634, 2 * 3 * 40
    assert chunks > steps
    assert 1 < sent / steps / weights < 3


def test_tuning_picks_a_rate_that_learns_and_never_sees_a_test_image(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("large_batch")
    splits = torch.cat([example.TRAIN, example.VALIDATION, example.TEST])
    assert sorted(splits.tolist()) == list(range(len(example.LABELS)))
    monkeypatch.delattr(example, "TEST")
    monkeypatch.setattr(example, "RATES", (1e-9, 0.3, 1e-8))
    dist, threads = torch.distributed, torch.get_num_threads()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    torch.set_num_threads(1)
    try:
        assert example.tuned_rate(example.LARGE_LARS, epochs=5) == 0.3
    finally:
        torch.set_num_threads(threads)
        dist.destroy_process_group()
