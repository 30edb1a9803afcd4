import copy
import io

import numpy as np
import pytest

pytest.importorskip("pytorch_optimizer")

import torch
from torch import nn

from netsum.torch.lars import LARS

OPTIONS = {"lr": 0.5, "momentum": 0.8, "weight_decay": 0.1, "trust_coefficient": 0.02}
NARROW = [torch.float16, torch.bfloat16]


def network(dtype=torch.float32):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.LayerNorm([3, 4]), nn.Linear(4, 5)
    return nn.Sequential(*layers).to(dtype, memory_format=torch.channels_last)


def step(model, optimizer, seed):
    """With gradients that every dtype holds exactly."""
    torch.manual_seed(seed)
    for parameter in model.parameters():
        parameter.grad = (torch.randint(-64, 64, parameter.shape) / 64).to(parameter.dtype)
    optimizer.step()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, *NARROW])
def test_steps_follow_the_formula_and_spare_bias_and_normalisation(dtype):
    model = network(dtype)
    optimizer = LARS(model, **OPTIONS)
    weights = {name: p.detach().double().numpy().copy() for name, p in model.named_parameters()}
    velocity = dict.fromkeys(weights, 0)
    for seed in range(5):
        step(model, optimizer, seed)
        for name, parameter in model.named_parameters():
            w, g = weights[name], parameter.grad.double().numpy()
            if name in ("0.weight", "3.weight"):
                trust = 0.02 * np.linalg.norm(w) / (np.linalg.norm(g) + 0.1 * np.linalg.norm(w))
                g = trust * (g + 0.1 * w)
            velocity[name] = 0.8 * velocity[name] + g
            w -= 0.5 * velocity[name]
            master = optimizer.state[parameter].get("master", parameter.detach())
            np.testing.assert_allclose(master, w, atol=1e-12 if dtype == torch.float64 else 2e-6)
            assert torch.equal(parameter, master.to(dtype))


def test_bare_parameters_are_told_apart_by_shape_and_follow_a_schedule():
    matrix, vector, frozen = (nn.Parameter(torch.ones(s)) for s in ((2, 2), (4,), (2, 2)))
    optimizer = LARS([matrix, vector, frozen], 2.0, weight_decay=0.5, trust_coefficient=0.1)
    torch.optim.lr_scheduler.ConstantLR(optimizer, 0.5)

    def closure():
        loss = 3 * (matrix.sum() + vector.sum())
        loss.backward()
        return loss.item()

    assert optimizer.step(closure) == 24
    assert torch.allclose(matrix, torch.tensor(0.9))
    assert (vector == -2).all()
    assert (frozen == 1).all()


@pytest.mark.parametrize("dtype", NARROW)
def test_updates_too_small_for_the_dtype_add_up(dtype):
    weights = nn.Parameter(torch.ones(4, 4, dtype=dtype))
    optimizer = LARS([weights], 0.1, momentum=0)
    # Its norm overflows float16.
    weights.grad = torch.full_like(weights, 60000)
    optimizer.step()
    assert (weights == 1).all()
    for _ in range(199):
        optimizer.step()
    assert (weights == torch.tensor((1 - 1e-4) ** 200, dtype=dtype)).all()


def test_weights_written_between_steps_are_kept():
    model = network(torch.bfloat16)
    optimizer = LARS(model, 1e-6)
    step(model, optimizer, 0)
    nn.init.constant_(model[3].weight, 7)
    step(model, optimizer, 1)
    assert (model[3].weight == 7).all()


@pytest.mark.parametrize("dtype", [torch.float32, *NARROW])
def test_a_checkpoint_resumes_to_the_same_bytes(dtype):
    model, resumed = network(dtype), network(dtype)
    optimizer, second = LARS(model, **OPTIONS), LARS(resumed, 9.0)
    for seed in range(3):
        step(model, optimizer, seed)
    file = io.BytesIO()
    torch.save((model.state_dict(), optimizer.state_dict()), file)
    weights, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    loaded = copy.deepcopy(state["state"])
    second.load_state_dict(state)
    resumed.load_state_dict(weights)
    for seed in range(3, 6):
        step(model, optimizer, seed)
        step(resumed, second, seed)
    for found, expected in (
        (resumed.state_dict(), model.state_dict()),
        (second.state_dict()["state"], optimizer.state_dict()["state"]),
        (state["state"], loaded),
    ):
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_zero_weights_move_and_zero_gradients_stay_finite():
    zero, still = nn.Parameter(torch.zeros(2, 2)), nn.Parameter(torch.ones(2, 2))
    zero.grad, still.grad = torch.ones(2, 2), torch.zeros(2, 2)
    LARS([zero, still], 0.5).step()
    assert (zero == -0.5).all()
    assert (still == 1).all()


@pytest.mark.parametrize(
    ("name", "value"), [("lr", -1), ("lr", float("nan")), ("momentum", 1), ("weight_decay", -1)]
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} is {value}"):
        LARS(network(), **OPTIONS | {name: value})
    with pytest.raises(ValueError, match=f"{name} is {value}"):
        LARS([{"params": network().parameters(), name: value}], **OPTIONS)


def test_a_sparse_gradient_is_refused_before_anything_changes():
    dense, table = nn.Parameter(torch.ones(2)), nn.Embedding(4, 2, sparse=True)
    (dense * table(torch.tensor(1))).sum().backward()
    with pytest.raises(ValueError, match="sparse"):
        LARS([dense, table.weight], 1.0).step()
    assert (dense == 1).all()
