"""The manual's Python that needs PyTorch."""

import pickle
import socket
from collections import OrderedDict

import pytest
from docs.pages import example, run

torch = pytest.importorskip("torch")


def test_ddp(controller, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    launch = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    for name, value in (launch | {"NETSUM_CONTROLLER": controller}).items():
        monkeypatch.setenv(name, str(value))
    model = run(example("docs/pytorch.md", "DistributedDataParallel("))["model"]
    assert model.module.bias.grad.tolist() == [8] * 100


def test_profiling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_FR_BUFFER_SIZE", "10")
    monkeypatch.delenv("NETSUM_CONTROLLER", raising=False)
    dist = torch.distributed
    dist.init_process_group("netsum", store=dist.HashStore(), rank=0, world_size=1)
    try:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
        given = {"torch": torch, "dist": dist, "model": model, "batch": torch.ones(3, 4)}
        ((line,),) = run(example("docs/profiling.md", "profile("), **given)["printed"]
        run(example("docs/profiling.md", "flight_record("), **given)
    finally:
        dist.destroy_process_group()
    assert line.startswith("netsum:all_reduce [[10]]: ")
    assert "netsum:all_reduce" in (tmp_path / "trace_0.json").read_text()
    last = pickle.loads((tmp_path / "records/rank_0").read_bytes())["entries"][-1]
    assert (last["input_sizes"], last["state"]) == ([[10]], "completed")


def test_the_guard_undoes_the_injected_fault_under_lars():
    torch.manual_seed(0)
    model = torch.nn.Sequential(OrderedDict(fc=torch.nn.Linear(4, 2)))
    optimizer = run(example("docs/training.md", "LARS("), model=model)["optimizer"]
    given = {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 100),
        "criterion": torch.nn.CrossEntropyLoss(),
        "loader": [(torch.randn(8, 4), torch.randint(2, (8,))) for _ in range(22)],
        "epochs": 2,
    }
    trained = {}

    def train():
        trained.update(run(example("docs/training.md", "with Guard("), **given))

    run(example("docs/training.md", "with Injector("), train=train, **given)
    assert [alarm.step for alarm in trained["guard"].alarms] == [40]
    assert model.fc.weight.abs().max() < 100
