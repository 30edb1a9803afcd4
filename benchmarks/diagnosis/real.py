"""Runs a case with real processes."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from benchmarks.diagnosis.cases import FRAME_BITS, JOB, Case, Fault, Job, Reading
from benchmarks.diagnosis.stages import Cabled, Pooled
from netsum.control.records import Verdict
from netsum_cli.errors import CommandError
from netsum_protocol.launches import rank_variables

_ROOT = Path(__file__).resolve().parents[2]
_STARVED_PERIOD = 0.2
"""An overloaded switch's process runs for only a part of each such time."""


def adapted(case: Case) -> Case:
    """A fault strikes a whole process here, so it must be one switch's alone."""
    fault = case.truths[JOB]
    if not fault or not fault.cause.startswith("switch"):
        return case
    if case.fabric.kind == "pool":
        fault = replace(fault, host=max(1, fault.host))
    elif fault.cause == "switch_overloaded":
        fault = replace(fault, spine="")
        case = replace(case, fabric=replace(case.fabric, kind="star", leaves=1))
    return replace(case, faults=(fault,), truths={JOB: fault})


def _tell(rank: "subprocess.Popen[str]", *words: object) -> None:
    print(*words, file=rank.stdin, flush=True)


class _Run:
    def __init__(self, case: Case, stack: ExitStack) -> None:
        self._case, self._over = case, threading.Event()
        self._stage = (Pooled if case.fabric.kind == "pool" else Cabled)(case, stack)
        self._stack, self._asking = stack, threading.Lock()
        self._log = stack.enter_context(tempfile.TemporaryFile("a+"))  # noqa: SIM115
        weights = {job.name: job.weight for job in case.jobs if job.weight != 1}
        self._watcher = self._spawn(0, {}, "watcher", json.dumps(weights))
        self._ranks = {job.name: self._launch(job) for job in case.jobs}
        self._threads = stack.enter_context(ThreadPoolExecutor(len(case.faults) + len(case.jobs)))
        stack.callback(self._over.set)
        self._reading = Reading(addresses=[host.ip for host in self._stage.hosts])

    def play(self, trace: bool) -> Reading:
        case, first = self._case, self._ranks[JOB][0]
        assert first.stdout
        self._status()  # The weights are set by then.
        self._began = time.monotonic()
        self._start(case.jobs[0])
        acts = [self._threads.submit(self._start, job) for job in case.jobs[1:]]
        self._began = float(self._line(first))
        acts += [self._threads.submit(self._inflict, fault) for fault in case.faults]
        for second in range(1, int(case.read_at)) if trace else ():
            self._until(second)
            self._reading.trace.append((second, self._verdicts()[JOB]))
        self._until(case.read_at)
        self._reading.verdicts = self._verdicts()
        self._over.set()
        for act in acts:
            act.result()
        first.kill()
        self._reading.steps = [0.0, *(float(line) - self._began for line in first.stdout)]
        return self._reading

    def _spawn(
        self, host: int, variables: dict[str, str], module: str, *arguments: str
    ) -> "subprocess.Popen[str]":
        process = self._stage.hosts[host].popen(
            [sys.executable, "-m", f"benchmarks.diagnosis.{module}", *arguments],
            variables | self._stage.environment,
            cwd=_ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            start_new_session=True,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def _launch(self, job: Job) -> list["subprocess.Popen[str]"]:
        addresses = [self._stage.hosts[host].ip for host in job.hosts]
        variables = rank_variables(job.name, os.urandom(8).hex(), addresses)
        return [
            self._spawn(host, own, "worker", str(self._case.seed), json.dumps(asdict(job)))
            for host, own in zip(job.hosts, variables, strict=True)
        ]

    def _line(self, process: "subprocess.Popen[str]") -> str:
        assert process.stdout
        if line := process.stdout.readline():
            return str(line)
        self._log.seek(0)
        raise CommandError(f"a process has ended:\n{self._log.read()[-2000:]}")

    def _until(self, seconds: float) -> bool:
        """False if the case ends first."""
        return not self._over.wait(self._began + seconds - time.monotonic())

    def _start(self, job: Job) -> None:
        if self._until(job.arrival):
            for rank in self._ranks[job.name]:
                _tell(rank)

    def _status(self) -> Any:
        with self._asking:
            _tell(self._watcher)
            return json.loads(self._line(self._watcher))

    def _verdicts(self) -> dict[str, Verdict]:
        status = self._status()
        jobs = (*status["recent"], *status["jobs"])
        return {job["name"]: Verdict(**job["verdict"]) for job in jobs}

    def _switch(self, fault: Fault) -> str:
        if isinstance(self._stage, Cabled):
            return fault.spine or self._stage.leaves[fault.host]
        address, switches = self._reading.addresses[fault.host], self._status()["switches"]
        return next(str(each["name"]) for each in switches if each["host"] == address)

    def _inflict(self, fault: Fault) -> None:
        stage, ranks = self._stage, self._ranks[JOB]
        if fault.cause.startswith("switch"):
            self._reading.switches[fault] = switch = self._switch(fault)
            process = stage.switch_process(fault.host, [rank.pid for rank in ranks])
        if not self._until(fault.at):
            return
        match fault.cause:
            case "slow_rank":
                _tell(ranks[fault.host], "slowdown", fault.size)
            case "pause" if fault.until:
                _tell(ranks[fault.host], "pause", fault.until - fault.at)
            case "slow_link":
                stage.set_rate(fault.host, fault.size * self._case.fabric.rate * FRAME_BITS)
            case "lossy_link":
                stage.set_loss(fault.host, *(fault.size * lossy for lossy in fault.directions))
            case "switch_overloaded":
                self._starve(process, fault.size)
            case "switch_down" if isinstance(stage, Cabled):
                stage.testbed.fail_switch(switch)
                if fault.until and self._until(fault.until):
                    stage.testbed.restore_switch(switch)
            case "switch_down":
                os.kill(process, signal.SIGKILL)

    def _starve(self, process: int, running: float) -> None:
        while not self._over.wait(running * _STARVED_PERIOD):
            os.kill(process, signal.SIGSTOP)
            self._over.wait((1 - running) * _STARVED_PERIOD)
            os.kill(process, signal.SIGCONT)


def run(case: Case, trace: bool = False) -> Reading:
    with ExitStack() as stack:
        return _Run(case, stack).play(trace)
