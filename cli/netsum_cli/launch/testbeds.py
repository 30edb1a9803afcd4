"""Starts a testbed as the FABRIC flags describe it, and runs jobs on its hosts."""

import contextlib
import os
import shlex
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from netsum_cli.errors import CommandError, Interrupted, UsageError, say
from netsum_cli.fabric import registry
from netsum_cli.fabric.builds import pipeline_files
from netsum_cli.fabric.options import DEFAULT_POLICY, FabricOptions
from netsum_cli.launch.job import run_job
from netsum_cli.launch.workers import Workers, runnable
from netsum_pipelines import stored
from netsum_pipelines.compile import CompileError, compile_build, is_stale
from netsum_testbed import (
    LinkSettings,
    Plan,
    SwitchKind,
    Testbed,
    TestbedError,
    Topology,
    requirements,
)
from netsum_testbed.plan import BMV2, DEVICE_ID, default_words

SWITCH_NAMES = {"embedded": "the embedded switch", "bmv2": f"BMv2 ({BMV2})"}


def require(switch: SwitchKind) -> None:
    """Raises UsageError unless the programs that such a testbed needs are installed."""
    try:
        requirements.require(switch)
    except TestbedError as error:
        raise UsageError(str(error)) from None


def _recompile_if_stale(words: int) -> None:
    if is_stale(stored(words)):
        say(f"p4src/ has changed since its build for {words} words a packet; recompiling")
        try:
            compile_build(words)
        except (CompileError, OSError) as error:
            raise UsageError(str(error)) from None


def link_faults(options: FabricOptions) -> LinkSettings:
    return LinkSettings(
        loss=options.loss,
        duplicate=options.duplicate,
        reorder=options.reorder,
        corrupt=options.corrupt,
    )


@contextlib.contextmanager
def running_testbed(
    topology: Topology,
    switch: SwitchKind,
    options: FabricOptions,
    pcap: Path | None = None,
    without: Collection[str] = (),
    bypass: bool = False,
    ring: int | None = None,
) -> Iterator[Testbed]:
    """A testbed that other terminals find. Raises UsageError if it cannot start.

    without names the mechanisms of a Plan that are turned off.
    """
    if options.switch_threads and switch != "embedded":
        raise UsageError("--switch-threads is for the embedded switch")
    require(switch)
    # They are another controller's, and would make this one's clients insist on TLS.
    for name in ("NETSUM_CA", "NETSUM_TOKEN"):
        os.environ.pop(name, None)
    with contextlib.ExitStack() as stack:
        try:
            nodes = f" as {','.join(topology.switches)}" if len(topology.switches) > 1 else ""
            say(f"starting {SWITCH_NAMES[switch]}{nodes}, with hosts {','.join(topology.hosts)}")
            if options.pipeline is None:
                words = options.words or default_words(switch, topology)
                _recompile_if_stale(words)
                options = replace(options, words=words)
            program, p4info = pipeline_files(options)
            plan = Plan(
                topology=topology.overridden(link_faults(options)),
                program=program,
                p4info=p4info,
                switch=switch,
                policy=DEFAULT_POLICY if options.policy is None else options.policy,
                slots=options.slots,
                ring=ring,
                seed=options.seed or 0,
                switch_threads=options.switch_threads or 1,
                pcap=pcap,
                bypass=bypass,
                **dict.fromkeys(without, False),
            )
            testbed = stack.enter_context(Testbed(plan))
        except TestbedError as error:
            raise UsageError(str(error)) from None
        address = testbed.switches[topology.switches[0]]
        stack.enter_context(
            registry.registered(
                testbed.controller, "testbed", private=False, switch=address, device_id=DEVICE_ID
            )
        )
        yield testbed


def workers_on(
    testbed: Testbed,
    hosts: Sequence[str],
    command: Sequence[str],
    *,
    job: str,
    environment: Mapping[str, str],
    background: bool = False,
) -> Workers:
    """A rank on each named host. Raises TestbedError for a name that no host has."""
    return Workers(
        command,
        len(hosts),
        job=job,
        controller=testbed.controller,
        environment=environment,
        hosts=testbed.named(hosts),
        background=background,
    )


class BackgroundJobs:
    """The jobs that the prompt starts. Leaving the context stops those that still run."""

    def __init__(self, testbed: Testbed, environment: Mapping[str, str]) -> None:
        self.failed = False
        self._testbed = testbed
        self._environment = environment
        self._threads: dict[str, threading.Thread] = {}
        self._stop = threading.Event()

    def __enter__(self) -> "BackgroundJobs":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads.values():
            thread.join()

    def running(self) -> list[str]:
        return [name for name, thread in self._threads.items() if thread.is_alive()]

    def schedule(self) -> None:
        """Has the topology's jobs start at their times, counted from now. Raises TestbedError."""
        for name, job in self._testbed.plan.topology.timed_jobs.items():
            try:
                self.start(name, job.hosts, shlex.split(job.command), job.start or 0)
            except TestbedError as error:
                raise TestbedError(f"job {name}: {error}") from None

    def start(
        self, name: str, hosts: Sequence[str], command: Sequence[str], delay: float = 0
    ) -> None:
        """A job counts as running while it waits out its delay."""
        if name in self.running():
            raise TestbedError(f"job {name} still runs: `wait` for it, or choose another name")
        if len(hosts) > (most := self._testbed.plan.topology.most_ranks):
            raise TestbedError(f"a job has at most {most} ranks")
        try:
            command = runnable(list(command), requirements.search_path())
        except UsageError as error:
            raise TestbedError(str(error)) from None
        workers = workers_on(
            self._testbed, hosts, command, job=name, environment=self._environment, background=True
        )
        self._threads[name] = threading.Thread(target=self._run, args=(workers, delay), daemon=True)
        self._threads[name].start()

    def _run(self, workers: Workers, delay: float) -> None:
        if delay and self._stop.wait(delay):
            say(f"job {workers.job} had not started yet")
            return
        try:
            run_job(workers, self._stop)
        except CommandError as error:
            self.failed = True
            say(str(error))
        except Interrupted:
            say(f"stopped job {workers.job}, which was still running")
