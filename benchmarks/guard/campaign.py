"""Injects random faults into real training, and sorts the outcomes with the guard and without."""

import math
import random
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from benchmarks.guard.workload import OPTIMIZERS, STAGE_STEPS, STAGES, STEPS, Run
from netsum.torch.guard import Fault, FaultError
from netsum.torch.guard.injector import BACKWARD, FORWARD, OPTIMIZER, SITES
from netsum_cli.display.tables import format_table

MASKED, NOT_FINITE, DEGRADED = "masked", "Inf or NaN", "degraded"
REPAIRED, STOPPED = "repaired", "stopped"
CLEAN_RUNS, DEVIATIONS = 12, 4


@dataclass(frozen=True)
class Trial:
    optimizer: str
    fault: Fault
    unguarded: str
    guarded: str
    accuracy: float
    """Without the guard."""

    @property
    def missed(self) -> bool:
        harmful = self.unguarded != MASKED
        return self.guarded != REPAIRED and (harmful or self.guarded != MASKED)


class Baseline:
    """One clean run to inject into, and the spread of others that differ only in their seed."""

    def __init__(self, optimizer: str, seed: int, clean_runs: int = CLEAN_RUNS) -> None:
        self.optimizer = optimizer
        runs = []
        for other in range(clean_runs):
            runs.append(Run(optimizer, seed * clean_runs + other))
            for _ in range(STAGES):
                runs[-1].stage(guarded=False)
        accuracies, losses = zip(*(run.score() for run in runs), strict=True)
        self.accuracy = statistics.mean(accuracies)
        self.least_accuracy = self.accuracy - DEVIATIONS * statistics.stdev(accuracies)
        self.most_loss = statistics.mean(losses) + DEVIATIONS * statistics.stdev(losses)

        self.run = Run(optimizer, seed * clean_runs)
        self._checkpoints: list[list[object]] = []
        for _ in range(STAGES):
            self._checkpoints.append(self.run.checkpoint())
            self.run.stage(guarded=True)
        if self.run.guard.alarms or not torch.equal(self.run.weights(), runs[0].weights()):
            raise RuntimeError(f"the guard changed a clean run of {optimizer}")
        self._checkpoints.append(self.run.checkpoint())
        self._clean_accuracy = self.run.score()[0]

    def trial(self, fault: Fault) -> Trial:
        try:
            rejoined = self.run.resume(self._checkpoints, fault, guarded=True)
        except FaultError:
            guarded = STOPPED
        else:
            if rejoined and not self.run.guard.alarms:
                return Trial(self.optimizer, fault, MASKED, MASKED, self._clean_accuracy)
            guarded = REPAIRED if rejoined else self._outcome()
        # A guard that raises no alarm changes nothing, so that run stands for both.
        if self.run.guard.alarms:
            self.run.resume(self._checkpoints, fault, guarded=False)
        return Trial(self.optimizer, fault, self._outcome(), guarded, self.run.score()[0])

    def _outcome(self) -> str:
        accuracy, loss = self.run.score()
        if not math.isfinite(loss):
            return NOT_FINITE
        return DEGRADED if accuracy < self.least_accuracy or loss > self.most_loss else MASKED


def random_fault(rng: random.Random, site: str, run: Run) -> Fault:
    modules = [name for name, _ in run.model.named_children()]
    parameters = dict(run.model.named_parameters())
    targets = {FORWARD: modules, BACKWARD: [*modules, *parameters], OPTIMIZER: [*parameters]}
    target, key = rng.choice(targets[site]), None
    if site == OPTIMIZER:
        key = rng.choice([key for key in run.optimizer.state[parameters[target]] if key != "step"])
    # A fault at the very end has no time to heal, and no later step to show in.
    first = STEPS - 2 if rng.random() < 0.1 else int(site == OPTIMIZER)
    step, index = rng.randrange(first, STEPS), rng.getrandbits(30)
    if rng.random() < 0.25:
        return Fault(site, target, step, bit=rng.randrange(32), index=index, key=key)
    value = rng.choice((-1, 1)) * 2 ** rng.uniform(-8, 128)
    count = rng.choice((1, 16))
    return Fault(site, target, step, value=value, index=index, count=count, key=key)


def trials(injections: int, seed: int) -> Iterator[Trial]:
    """Spread evenly over the optimizers and the sites."""
    rng = random.Random(seed)
    for optimizer in OPTIMIZERS:
        baseline = Baseline(optimizer, seed)
        print(
            f"{optimizer}: clean runs average {baseline.accuracy:.1f}%. Degraded is under "
            f"{baseline.least_accuracy:.1f}%, or a loss over {baseline.most_loss:.3f}.",
            flush=True,
        )
        for number in range(math.ceil(injections / len(OPTIMIZERS))):
            yield baseline.trial(random_fault(rng, SITES[number % len(SITES)], baseline.run))


def campaign(injections: int, seed: int) -> bool:
    """Whether every fault that did harm without the guard was repaired with it."""
    done = list(trials(injections, seed))
    groups = {site: [t for t in done if t.fault.site == site] for site in SITES}
    groups |= {name: [t for t in done if t.optimizer == name] for name in OPTIMIZERS}
    groups["all"] = done
    harms = (MASKED, NOT_FINITE, DEGRADED)
    for arm, outcomes in (("unguarded", harms), ("guarded", (*harms, REPAIRED, STOPPED))):
        rows: list[list[str | int]] = [
            [name, len(group), *(sum(getattr(t, arm) == o for t in group) for o in outcomes)]
            for name, group in groups.items()
        ]
        print("\n" + format_table((arm, "faults", *outcomes), rows, "<>" + ">" * len(outcomes)))
    if degraded := [trial.accuracy for trial in done if trial.unguarded == DEGRADED]:
        print(f"\nThe degraded runs' median accuracy is {statistics.median(degraded):.1f}%.")
    missed = [trial for trial in done if trial.missed]
    print(f"{len(missed)} missed.", *missed, sep="\n")
    return not missed


def clean(steps: int, seed: int) -> bool:
    """Whether long runs, which share the steps between the optimizers, raise no alarm."""
    alarms = 0
    for optimizer in OPTIMIZERS:
        stages = math.ceil(steps / len(OPTIMIZERS) / STAGE_STEPS)
        run = Run(optimizer, seed, stages)
        for _ in range(stages):
            run.stage(guarded=True)
        found = run.guard.alarms
        print(f"{optimizer}: {len(found)} alarms in {run.guard.step:,} steps", *found, sep="\n")
        alarms += len(found)
    return not alarms
