"""How long a join takes as jobs pile up, and how soon a change reaches the switch and ranks.

python benchmarks/controller.py [POLICY...]

Jobs join with no team, and then in 4 teams and in a team each.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import mean, median

from netsum.control.client import Client
from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions
from netsum_controller.policies import BUILT_IN
from netsum_protocol.channel import connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub

JOBS = 256
SAMPLE = 32
CHANGES = 40
RENEWAL_SECONDS = 1.0


def milliseconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - began)


class Ranks:
    """Jobs of one rank each, which hold leases and send nothing."""

    def __init__(self, api: ControllerStub, teams: int = 0) -> None:
        self._teams = teams
        self.members: list[pb.Membership] = []
        self._api = api
        self._path = api.GetPath(pb.GetPathRequest())
        self._renewed: list[float] = []

    def join(self) -> None:
        request = pb.JoinRequest(
            job=f"job{len(self.members)}",
            team=f"team{len(self.members) % self._teams}" if self._teams else "",
            world_size=1,
            host="127.0.0.1",
            udp_port=10000 + len(self.members),
            path=self._path,
            max_window=128,
        )
        self.members.append(self._api.Join(request))
        self._renewed.append(time.monotonic())

    def renew(self) -> None:
        now = time.monotonic()
        due = [at for at, last in enumerate(self._renewed) if now > last + RENEWAL_SECONDS]
        calls = [self._api.Renew.future(pb.RenewRequest(lease=self.members[i].lease)) for i in due]
        for at, call in zip(due, calls, strict=True):
            call.result()
            self._renewed[at] = now


def joins(policy: str, teams: int) -> None:
    with embedded_fabric(FabricOptions(policy=policy)) as address, connect(address) as channel:
        ranks, times, work = Ranks(ControllerStub(channel), teams), [], []
        for _ in range(JOBS):
            began = time.process_time()
            times.append(milliseconds(ranks.join))
            work.append(1000 * (time.process_time() - began))
            ranks.renew()
    # The process's CPU time covers client, controller and switch, and ignores other load.
    for what, samples in (("elapsed", times), ("CPU", work)):
        first, last = samples[:SAMPLE], samples[-SAMPLE:]
        print(
            f"{policy}, {teams} teams, {what}: "
            f"of {JOBS} joins, the first {SAMPLE} take {median(first):.1f} ms "
            f"and the last {median(last):.1f} ms, a ratio of {median(last) / median(first):.2f} "
            f"(target 1), or {mean(last) / mean(first):.2f} by means; "
            f"at worst {max(samples):.0f} ms"
        )


def changes() -> None:
    """Each change moves three jobs' pages. It counts until every rank has its new window."""
    fabric = embedded_fabric(FabricOptions(slots=128))
    with fabric as address, connect(address) as channel, Client(address) as client:
        api, times = ControllerStub(channel), []
        ranks = Ranks(api)
        for _ in range(3):
            ranks.join()
        windows = {member.lease: member.window for member in ranks.members}

        def change(policy: str) -> None:
            client.set_policy(policy)
            for lease, call in held.items():
                assert call.result().window != windows[lease]
                windows[lease] = call.result().window

        for number in range(CHANGES):
            held = {
                lease: api.Renew.future(pb.RenewRequest(lease=lease, window=window, wait_seconds=2))
                for lease, window in windows.items()
            }
            time.sleep(0.05)
            times.append(milliseconds(partial(change, ("static", "preempt")[number % 2])))
    print(
        f"a change of policy under 3 jobs takes {median(times):.1f} ms, "
        f"at worst {max(times):.0f} ms (target 100)"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or BUILT_IN:
        for teams in (0, 4, JOBS):
            joins(name, teams)
    changes()
