"""One case with real processes: on the testbed's switch, or on a pool with teams' tokens."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.performance import flows
from benchmarks.teams.cases import FALSE_HINTS, MEASURED, SETTLING, Case, Lineup, Speeds
from netsum_cli.bench.pools import Server
from netsum_controller.server.access.tokens import Tokens
from netsum_testbed import Host, LinkSettings, Plan, Testbed, star
from netsum_testbed.lan import Lan

_TEAMS = ("blue", "red")


class _Fabric(NamedTuple):
    hosts: Sequence[Host]
    operator: Mapping[str, str]
    teams: Mapping[str, Mapping[str, str]]
    """The variables with which the operator calls, and each team."""


def _link(case: Case) -> dict[str, float]:
    return {key: value for key, value in case.link.items() if value}


@contextlib.contextmanager
def _switch(case: Case, hosts: int) -> Iterator[_Fabric]:
    """A testbed takes no tokens, so its jobs name their teams."""
    plan = Plan(topology=star(hosts, **_link(case)), slots=case.slots, known_path=False)
    with Testbed(plan) as testbed:
        yield _Fabric([*testbed.hosts.values()], {}, {t: {"NETSUM_TEAM": t} for t in _TEAMS})


@contextlib.contextmanager
def _pool(case: Case, hosts: int, spares: int) -> Iterator[_Fabric]:
    """The home switch is one of the spares, so no job is nearer to it."""
    with contextlib.ExitStack() as stack:
        lan = stack.enter_context(Lan(hosts + spares, LinkSettings.model_validate(_link(case))))
        home, *others = lan.hosts[hosts:]
        tls = stack.enter_context(tempfile.TemporaryDirectory(prefix="netsum-teams-"))
        up = Server(stack, home, "up", f"--listen={home.ip}:0", f"--tls={tls}")
        controller, tokens = up.ready().partition("=")[2], Tokens(Path(tls))
        lend, (token, _) = ("switch", f"--controller={controller}"), tokens.create("lender")
        for lender in [Server(stack, host, *lend, token=token) for host in others]:
            lender.ready()

        def variables(token: str) -> dict[str, str]:
            return {"NETSUM_CONTROLLER": controller, "NETSUM_TOKEN": token}

        teams = {team: variables(tokens.create("job", team=team)[0]) for team in _TEAMS}
        yield _Fabric(lan.hosts, variables(tokens.create()[0]), teams)


def _set_weight(fabric: _Fabric, weight: int) -> None:
    command = [sys.executable, "-m", "netsum_cli", "team", "set", "blue", f"weight={weight}"]
    if fabric.hosts[0].popen(command, fabric.operator, stdout=subprocess.DEVNULL).wait():
        raise RuntimeError("the team's weight was refused")


def run(case: Case, lineup: Lineup) -> Speeds:
    """Raises RuntimeError if a sum is wrong."""
    count = case.hosts(lineup.red_jobs)
    made = _switch(case, count) if case.spares is None else _pool(case, count, case.spares)
    with made as fabric, contextlib.ExitStack() as stack:

        def start(team: str, places: Sequence[range], **hints: float) -> list[flows.Running]:
            hosts = [[fabric.hosts[number] for number in place] for place in places]
            jobs = [
                flows.job(f"{team}{number}", own, case.elements, case.compute, **hints)
                for number, own in enumerate(hosts)
            ]
            variables = fabric.teams[team] if lineup.weight else fabric.operator
            return stack.enter_context(flows.ready(jobs, variables))

        if lineup.weight:
            _set_weight(fabric, lineup.weight)
        places = [case.hosts_of_red(job) for job in range(lineup.red_jobs)]
        reds = start("red", places, **FALSE_HINTS if len(places) > 1 else {})
        running = [*start("blue", [range(case.workers)]), *reds]
        # Blue comes late, and must win its share.
        joins = time.monotonic() + flows.HEAD_START
        begin, end = joins + SETTLING, joins + SETTLING + MEASURED
        for index, each in enumerate(running):
            each.schedule(0 if index else joins, end)
        blue, *others = (1e6 * flows.goodput(e.progress(), begin, end) / case.rate for e in running)
    return Speeds(blue, sum(others))
