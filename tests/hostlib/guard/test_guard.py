import itertools
import math

import pytest

torch = pytest.importorskip("torch")

from hostlib.guard.programs.guarded import OPTIMIZERS, STEPS, train  # noqa: E402

import netsum  # noqa: E402
from netsum.torch.guard import Fault, FaultError, Guard, Injector  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """PyTorch's threads spin as they wait for each other, for long where cores are shared."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def assert_repaired(faults, *arguments, **options):
    clean = train((), *arguments, guarded=False, **options).state
    assert train(faults, *arguments, guarded=False, **options).state != clean
    struck = train(faults, *arguments, **options)
    assert struck.state == clean
    return struck.alarms


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_clean_run_is_left_alone(optimizer):
    guarded = train((), optimizer)
    assert not guarded.alarms
    assert guarded.state == train((), optimizer, guarded=False).state


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "lars"])
@pytest.mark.parametrize(
    "site, target, value",
    [("forward", "0", 1e5), ("backward", "4", math.nan), ("optimizer", "0.weight", -1e9)],
)
def test_a_fault_is_undone_to_the_byte(optimizer, site, target, value):
    (alarm,) = assert_repaired([Fault(site, target, 2, value=value)], optimizer)
    assert (alarm.step, alarm.ranks) == (2, (0,))


@pytest.mark.parametrize("step", [0, STEPS // 2 - 1, STEPS // 2, STEPS - 1])
@pytest.mark.parametrize("optimizer", ["plain", "adamw"])
def test_the_first_and_last_steps_of_a_loop_are_covered(optimizer, step):
    (alarm,) = assert_repaired([Fault("backward", "4.weight", step, value=1e8)], optimizer)
    assert alarm.step == step
    assert "4.weight reached" in alarm.cause


@pytest.mark.parametrize(
    "options", [{"accumulate": 3}, {"amp": True}, {"accumulate": 2, "amp": True}]
)
def test_accumulation_and_loss_scaling(options):
    assert not train(**options).alarms
    assert len(assert_repaired([Fault("forward", "0", 1, value=1e4)], **options)) == 1


def test_faults_in_close_succession():
    # The replay of steps 1 and 2 counts, so the second fault strikes step 3.
    faults = [Fault("backward", "4", step, value=1e8) for step in (2, 5)]
    assert [alarm.step for alarm in assert_repaired(faults)] == [2, 3]


def test_a_fault_that_returns_stops_the_run():
    with pytest.raises(netsum.CorruptionError, match=r"rank 0: .*returned in the replay"):
        train([Fault("backward", "4", 2, value=1e8, persistent=True)])


def linear(make=lambda parameters: torch.optim.SGD(parameters, 0.01, momentum=0.5)):
    model = torch.nn.Linear(1, 1)
    torch.nn.init.ones_(model.weight)
    optimizer = make(model.parameters())

    def step(gradient):
        optimizer.zero_grad()
        model(torch.ones(1)).backward(torch.tensor([float(gradient)]))
        optimizer.step()

    return model, optimizer, step


def test_a_jump_that_the_data_causes_costs_one_replay_of_two_iterations():
    model, optimizer, step = linear()
    guard, seen = Guard(model, optimizer), []
    for gradient in guard.steps([1, 2, 3, 90, 4]):
        seen.append((guard.step, gradient, guard.replaying))
        step(gradient)
    assert seen[2:] == [(2, 3, False), (3, 90, False), (2, 3, True), (3, 90, True), (4, 4, False)]
    with pytest.raises(FaultError, match="returned"):
        for gradient in Guard(model, optimizer, tolerance=1).steps([1, 1, 900]):
            step(gradient)


def test_a_moderate_fault_that_keeps_changing_stops_the_run():
    model, optimizer, step = linear()
    faults = itertools.count(30, 30)
    with pytest.raises(FaultError, match="returned"):
        for gradient in Guard(model, optimizer).steps([1, 1, None]):
            step(gradient or next(faults))
    assert next(faults) == 150


def test_weights_that_no_history_betrays_are_caught_at_the_end():
    model, optimizer, step = linear()
    guard = Guard(model, optimizer)
    for number in guard.steps(range(4)):
        step(1)
        if number == 2 and not guard.replaying:
            model.weight.data.fill_(1e6)
    assert [(alarm.step, alarm.cause[:14]) for alarm in guard.alarms] == [(3, "weight reached")]
    assert model.weight.item() < 1


def test_a_negative_mean_square_is_an_alarm():
    fault = Fault("optimizer", "4.weight", 2, value=-0.01, key="exp_avg_sq")
    assert assert_repaired([fault], "adamw")[0].cause == "exp_avg_sq of 4.weight is negative"


def test_a_fault_just_before_a_break_is_reported(caplog):
    model, optimizer, step = linear()
    with pytest.raises(FaultError, match=r"step 1,.*left before"), Guard(model, optimizer) as guard:
        for gradient in guard.steps([1, 1e9, 1]):
            step(gradient)
            if guard.step == 1:
                break
    assert "no replay after momentum_buffer" in caplog.text


def test_the_step_before_a_break_is_counted():
    model, optimizer, step = linear()
    with Guard(model, optimizer) as guard:
        for _ in range(2):
            for number in guard.steps(itertools.count(1)):
                step(1)
                if number == 3:
                    break
    assert (guard.step, guard.alarms) == (6, [])


def test_a_pretrained_model_starts_from_its_own_magnitudes():
    model, optimizer, step = linear()
    model.weight.data.fill_(1e4)
    guard = Guard(model, optimizer)
    for gradient in guard.steps([1, 1]):
        step(gradient)
    assert (guard.step, guard.alarms) == (2, [])


def test_a_bit_flip_changes_that_bit_alone():
    values = torch.arange(1.0, 7.0, dtype=torch.bfloat16).view(2, 3).T
    flipped = Fault("forward", "", 0, bit=15, index=11, count=2).applied(values)
    assert flipped.tolist() == [[-1, 4], [2, 5], [3, -6]]
    assert Fault("forward", "", 0, bit=23).applied(torch.ones(2)).tolist() == [0.5, 1]


def test_bad_arguments_are_named():
    model, optimizer, _ = linear()
    for call, message in [
        (lambda: Guard(model), "needs a model and an optimizer"),
        (lambda: Guard(model, optimizer, [1]), "cannot roll back a list"),
        (lambda: Guard(model, torch.optim.LBFGS(model.parameters())), "LBFGS"),
        (lambda: Guard(model, optimizer, growth=1), "growth is 1"),
        (lambda: Guard(model, optimizer, tolerance=math.nan), "tolerance is nan"),
        (lambda: Fault("sideways", "", 0, bit=1), "site is 'sideways'"),
        (lambda: Fault("forward", "", 0), "either a bit"),
        (lambda: Fault("forward", "", 0, bit=32).applied(torch.ones(1)), "no bit 32"),
        (lambda: Injector(model, optimizer, Fault("forward", "bias", 0, bit=1)), "no 'bias'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_the_campaign_tells_outcomes_apart():
    pytest.importorskip("sklearn")
    from benchmarks.guard import campaign

    baseline, last = campaign.Baseline("SGD", seed=0, clean_runs=2), campaign.STEPS - 1
    for value, outcomes in [
        (1e-3, ("masked", "masked")),
        (1e6, ("degraded", "repaired")),
        (math.nan, ("Inf or NaN", "repaired")),
    ]:
        trial = baseline.trial(Fault("backward", "8.bias", last, value=value))
        assert (trial.unguarded, trial.guarded) == outcomes
