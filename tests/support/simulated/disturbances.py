"""What may happen to running jobs, other than on the links. Each function takes the cluster."""

from random import Random
from typing import ClassVar

from pydantic import PrivateAttr
from support.simulated.network import MS

from netsum_controller.policies import Policy, Range, Share


class Shuffle(Policy):
    """Gives every job other slots, another priority and another window on each call."""

    name: ClassVar[str] = "shuffle"
    seed: int
    _random: Random = PrivateAttr()

    def model_post_init(self, _context):
        self._random = Random(self.seed)

    def allocate(self, view):
        return {job.name: self._share(view.slots) for job in view.jobs}

    def _share(self, pool):
        random, ranges = self._random, []
        for _ in range(random.choice((0, 1, 1, 1, 2, 2)) if pool else 0):
            slots = random.randint(1, pool)
            first = random.randint(0, pool - slots)
            priority, hold = random.randint(2, 12), random.random() < 0.3
            ranges.append(Range(first, slots, priority, random.randint(0, 4), hold))
        return Share(tuple(ranges), random.choice((None, None, 4, 64)))


def reallocate(cluster):
    """The policy's allocation is installed, and what it strands is left for a later tick."""
    cluster.core.set_policy(cluster.core.policy, cluster.clock.seconds)


def tick(cluster):
    cluster.tick()


def clear_tracker(cluster):
    switch = cluster.switches[cluster.any_switch()]
    switch.fill("tracker_seen", 0)
    switch.fill("tracker_seq", 0)


def scramble_tracker(cluster):
    """The open entries claim ranks that never came, and forget some that did."""
    cluster.switches[cluster.any_switch()].fill("tracker_seen", cluster.random.getrandbits(32))


def restart_switch(cluster):
    name = cluster.any_switch()
    cluster.switches[name].restart()
    cluster.core.resync(name)


def resize_window(cluster):
    """One rank alone: a window is a worker's own limit."""
    cluster.random.choice(cluster.hosts).rank.set_window(cluster.random.choice((1, 3, 1 << 16)))


def reshare(cluster):
    cluster.reshare(lag=cluster.random.choice((0, MS, 100 * MS)))


def unlist_switches(cluster):
    cluster.reshare(unlist=cluster.random.randint(1, 2), lag=cluster.random.choice((0, 100 * MS)))


def cut_spare_off(cluster):
    """From every host or from one, for less or more time than it takes to give a switch up."""
    random = cluster.random
    hosts = random.choice((None, [random.choice(cluster.hosts)]))
    cluster.sever(random.choice(list(cluster.spares)), hosts)
    cluster.clock.after(random.choice((300 * MS, 1200 * MS, 20_000 * MS)), cluster.mend)


OF_A_POOL = (reshare, unlist_switches, cut_spare_off)
ALL = (reallocate, tick, clear_tracker, scramble_tracker, restart_switch, resize_window)
