"""Keeps every group on the lent switches that may serve it, as both come and go."""

import math
from collections.abc import Callable, Container, Iterable, Mapping
from ipaddress import IPv4Address
from random import Random

from netsum_controller.errors import SwitchError
from netsum_controller.pool import planes
from netsum_controller.pool.balancer import Balancer, Hosts
from netsum_controller.pool.lent import ANSWER_SECONDS, LentSwitch
from netsum_controller.pool.links import Answer, Link, Offer
from netsum_controller.pool.planes import Plane
from netsum_controller.pool.roster import Roster
from netsum_controller.pool.striping import DRAIN_SECONDS, Listing, Place, Striping
from netsum_controller.recorder import Recorder
from netsum_controller.state import Group, JobState
from netsum_controller.switches.fabric import Topology
from netsum_controller.switches.pipeline import Entries, Pipeline
from netsum_controller.switches.queues import queue_entries
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb

MAX_PLANES = 64
"""Of one group, with the home switch."""
_FEW_PLANES, _PLANES_A_MEMBER = 16, 3
"""A group gains nothing from more spares than members, unless some are slow or shared."""
START_SECONDS = 0.5
"""How long a new group waits for its lent switches to be programmed."""
_RANKS_A_START = 64
LEFTOVER_SECONDS = 60.0
COUNT_SECONDS = 2.0
"""Between reads of a busy group's counts. Each costs a message to every one of its switches."""
_FRESH_SECONDS = 0.25
"""Counts that were all read for a status are not asked for again so soon."""


class Pool:
    """The lent switches and each group's striping. Orders go out at the next flush."""

    def __init__(
        self, pipeline: Pipeline, topology: Topology, recorder: Recorder, seed: int | None
    ) -> None:
        self.roster = Roster()
        self.stripings: dict[int, Striping] = {}
        """By group."""
        self.changes = 0
        """How many times a group's listing has changed."""
        self._pipeline, self._topology, self._recorder = pipeline, topology, recorder
        self._random = Random(seed)
        self._hosts = Hosts()
        self._pages: dict[int, tuple[Entries, set[int]]] = {}
        """By group: its pages, and the slots that they point at."""
        self._unarranged: dict[Striping, None] = {}
        self._touched: dict[LentSwitch, None] = {}
        self._newcomers: set[LentSwitch] = set()
        """The switches that running groups have yet to be offered."""
        self._leftovers: dict[LentSwitch, float] = {}
        """When each switch's leftovers are given up."""
        self.order_queues(by_layer=True)
        self._readers: list[tuple[dict[LentSwitch, int], Callable[[], object]]] = []
        self._fresh_until = -math.inf
        for wiring in topology.switches:
            self.roster.reserve_name(wiring.name)

    # Switches.

    def add_switch(self, offer: Offer, link: Link, now: float) -> LentSwitch:
        earlier = self.roster.check(offer)
        if earlier:
            self.lose_switch(earlier, "it has connected again", now)
        name = self.roster.free_name(f"{offer.name}.spine" if offer.spine else offer.name)
        switch = LentSwitch(self._pipeline, offer, name, link, self._queues)
        self.roster.add(switch)
        self._newcomers.add(switch)
        self._touched[switch] = None
        self._leftovers[switch] = now + LEFTOVER_SECONDS
        self._unarranged |= dict.fromkeys(s for s in self.stripings.values() if s.awaited)
        text = "joined the pool"
        if offer.window < self._topology.window:
            text += (
                f". Its ports buffer {offer.window} chunks, and the fabric's "
                f"{self._topology.window}: raise net.core.rmem_max there"
            )
        self._log(switch, text, now)
        return switch

    def withdraw_switch(self, switch: LentSwitch, now: float) -> None:
        if switch in self.roster and not switch.leaving:
            switch.leaving = True
            self._touched[switch] = None
            self._unarranged |= dict.fromkeys(self.stripings[n] for n in switch.seats)
            self._log(switch, "is leaving the pool", now)

    def lose_switch(self, switch: LentSwitch, reason: str, now: float) -> None:
        if switch in self.roster:
            if not switch.leaving:
                self._log(switch, f"is lost: {reason}", now, failure=True)
            self._dismiss(switch, reason)
            self._vacate(switch)

    def take(self, switch: LentSwitch, answer: Answer, now: float) -> None:
        if switch not in self.roster:
            return
        problem = switch.problem
        try:
            seats = switch.take(answer, now)
        except Exception as error:
            self._distrust(switch, error, now)
            return
        self._touched[switch] = None
        self._note_health(switch, problem, now)
        for seat in seats:
            striping = self.stripings.get(seat.group.id)
            if seat.job.finished is not None:
                self._recorder.changes.jobs.add(seat.job.name)
            elif striping:
                striping.due = now
                # Switches that are programmed together are listed together.
                if all(map(striping.ready, striping.places)):
                    self._publish(striping, now)

    def excuse(self, now: float) -> None:
        """No switch is to blame for the time in which the controller was away."""
        for switch in self.roster:
            switch.excuse(now)

    # Groups.

    def add(self, job: JobState, group: Group, at_home: bool) -> None:
        home = self._home_plane(group) if at_home else None
        cabled = self._topology.leaves[0].cabled
        balancer = Balancer(self._hosts, job.name, job.team)
        striping = Striping(job, group, home, cabled, balancer, self._random)
        self.stripings[group.id] = striping
        self.reconsider(group)

    def reconsider(self, group: Group) -> None:
        """Takes up what the group's ranks have said of their hosts."""
        groups = [group]
        if self.roster.claim(group):
            groups += self.stripings[group.id].job.groups.values()
        self._unarranged |= {self.stripings[g.id]: None for g in groups if g.id in self.stripings}

    def remove(self, group: Group) -> None:
        striping = self.stripings.pop(group.id)
        self._unarranged.pop(striping, None)
        self._pages.pop(group.id, None)
        self._move(striping, [])
        if not striping.job.groups:
            self.roster.release(group.job)

    def want_pages(self, group: Group, entries: Entries, slots: set[int]) -> None:
        self._pages[group.id] = entries, slots
        for switch in self._switches_of(group):
            self._give_pages(switch, group)

    def suspect(self, group: Group, slots: set[int]) -> None:
        for switch in self._switches_of(group):
            switch.sweeper.suspect(slots)
            self._touched[switch] = None

    def count(self, groups: Iterable[Group], now: float) -> None:
        """Asks for these groups' counters. Their jobs are credited when the switches answer."""
        if now < self._fresh_until:
            return
        for group in groups:
            for switch in self._switches_of(group):
                switch.count(switch.seats[group.id])
                self._touched[switch] = None
        self._send_orders(now)

    def count_now_and_then(self, groups: Iterable[Group], now: float) -> None:
        stripings = (self.stripings[group.id] for group in groups)
        due = [striping for striping in stripings if striping.counted + COUNT_SECONDS <= now]
        for striping in due:
            striping.counted = now
        self.count((striping.group for striping in due), now)

    def count_all(self, now: float, done: Callable[[], object]) -> None:
        """Calls done once every switch has been read, or is down."""
        owed = {s: s.answers + 1 for s in self.roster if s.waiting_since < math.inf}
        owed |= {s: s.orders + 1 for s in self.roster if s.seats}
        self._readers.append((owed, done))
        self._fresh_until = -math.inf
        self.count([striping.group for striping in self.stripings.values()], now)
        self._fresh_until = now + _FRESH_SECONDS

    def heartbeats(self, group: Group) -> int:
        """The group's heartbeats on its lent switches, as of their last answers."""
        return sum(switch.seats[group.id].heartbeats for switch in self._switches_of(group))

    def record(self, group: Group, rank: int, report: pb.Report, now: float) -> list[Plane]:
        """Takes a rank's report, and returns the planes that it puts out of use."""
        striping = self.stripings[group.id]
        silent = striping.record(rank, report, now) if striping.places else []
        for place in silent:
            for switch in place.plane.entries:
                switch.sweeper.suspect(self._pages[group.id][1])
                self._touched[switch] = None
            host = place.plane.addresses[rank][0]
            name = f"the switch at {host}" if place.plane.entries else "the home switch"
            text = f"{name} does not answer rank {rank}, and is out of use"
            self._recorder.log(now, "switch", f"{text} for {place.back_off:g} s", group.job, True)
        if silent:
            self._publish(striping, now)
        return [place.plane for place in silent]

    def order_queues(self, by_layer: bool) -> None:
        """A lent switch has no queues of its own, but marks packets for the network's."""
        wanted = self._topology.layer_queues and "queues" in self._pipeline.sizes
        self._queues = queue_entries(by_layer) if wanted else {}
        for switch in self.roster:
            switch.installer.want("queues", self._queues)
            self._touched[switch] = None

    def weigh(self, weights: Mapping[str, float]) -> None:
        """Sets the teams' weights, by which they divide each host."""
        self._hosts.weights = weights

    def loads(self, group: Group) -> dict[str, float]:
        """The tensors that one of the group's calls puts on each host's link."""
        return self.stripings[group.id].balancer.loads

    def listing(self, group: Group) -> Listing | None:
        """Any thread may ask."""
        striping = self.stripings.get(group.id)
        return striping.listing if striping and striping.group is group else None

    def settle(self, group: Group, since: float, now: float) -> bool:
        """Whether a group that began then may tell its ranks: its switches are ready, or late.

        A wide group has more switches to wait for, and cannot begin without a plane.
        """
        striping = self.stripings[group.id]
        seconds = START_SECONDS * max(1, len(group.members) / _RANKS_A_START)
        if now < since + seconds and any(
            not switch.seats[group.id].ready and switch.waiting_since > since - START_SECONDS
            for place in striping.places
            for switch in place.plane.entries
        ):
            return False
        self._publish(striping, now)
        return bool(striping.listing) or not group.wide

    def has_planes(self, group: Group) -> bool:
        """Whether it is laid over any lent switch, ready or not."""
        return bool(self.stripings[group.id].places)

    def require(self, group: Group) -> None:
        """Raises SwitchError if a wide group has no plane, and none is on its way back."""
        if not (self.has_planes(group) or self.stripings[group.id].awaited):
            raise SwitchError(planes.shortage(group, self.roster.serving(group)))

    # Time.

    def flush(self, now: float) -> None:
        while self._unarranged or self._touched:
            while self._unarranged:
                striping = next(iter(self._unarranged))
                del self._unarranged[striping]
                self._arrange(striping, now)
            self._send_orders(now)

    def tick(self, now: float, home_up: bool, adopted: Container[int]) -> None:
        """adopted has the ids of the groups that an earlier controller left, and that still run."""
        for switch in self.roster:
            if switch.problem:
                self._touched[switch] = None
            elif switch.waiting_since < now - ANSWER_SECONDS:
                switch.problem = f"it did not answer in {ANSWER_SECONDS:g} s"
                self._note_health(switch, "", now)
        for switch in [switch for switch, until in self._leftovers.items() if until <= now]:
            for group_id in [n for n in switch.leftovers if n not in adopted]:
                switch.forget_leftover(group_id)
                self._touched[switch] = None
            if not switch.leftovers:
                del self._leftovers[switch]
        owners = {self.roster.owner(s) for s in self._newcomers if s.offer.ticket}
        spare = any(not switch.offer.ticket for switch in self._newcomers)
        self._newcomers.clear()
        for striping in self.stripings.values():
            if striping.home and striping.home.up != home_up:
                striping.home.up, striping.due = home_up, now
            drained = any(p.leaving_since + 2 * DRAIN_SECONDS <= now for p in striping.places)
            if spare or drained or striping.group.job in owners:
                self._unarranged[striping] = None
            else:
                self._publish(striping, now)
        self.flush(now)

    def idle_until(self, now: float) -> float:
        if self._newcomers:
            return now
        return min((striping.due for striping in self.stripings.values()), default=math.inf)

    def _arrange(self, striping: Striping, now: float) -> None:
        """Gives the group the planes that it can have. Those that it is to lose are drained."""
        group = striping.group
        places = [
            place
            for place in striping.places
            if all(switch in self.roster and not switch.problem for switch in place.plane.entries)
            and now < place.leaving_since + 2 * DRAIN_SECONDS
        ]
        staying = [
            place.plane
            for place in places
            if place.leaving_since == math.inf and all(s.usable for s in place.plane.entries)
        ]
        room = MAX_PLANES - bool(striping.home) - (len(places) - len(staying))
        room = min(room, max(_FEW_PLANES, _PLANES_A_MEMBER * len(group.members)))
        wanted = []
        # Planes of the first switches to come back would overwrite those that are running.
        if self._may_leave_home(group) and not (group.wide and striping.awaited):
            draining = {s for p in places if p.plane not in staying for s in p.plane.entries}
            # What is left of a broken plane is swept first, since it may next serve other racks.
            broken = (p for p in striping.places if p not in places and len(p.plane.entries) > 1)
            freed = {s for p in broken for s in p.plane.entries if s in self.roster}
            self._newcomers |= freed
            switches = [s for s in self.roster.serving(group) if not (s in draining or s in freed)]
            # The switches that its ranks are using come first.
            if striping.awaited:
                switches.sort(key=lambda switch: not striping.awaits(switch.offer))
            wanted = planes.lay_out(group, switches, staying, room)
        for place in places:
            if place.plane not in wanted and place.leaving_since == math.inf:
                place.leaving_since = striping.due = now
        fresh = [Place(plane) for plane in wanted if plane not in staying]
        self._move(striping, [*places, *fresh])
        self._publish(striping, now)

    def _may_leave_home(self, group: Group) -> bool:
        star, members = len(self._topology.switches) == 1, group.members
        return star and len(members) > 1 and not (group.servers or any(m.nat for m in members))

    def _move(self, striping: Striping, places: list[Place]) -> None:
        """Changes the group's planes, and the entries of the switches that this concerns."""
        group, kept = striping.group, set(places) & set(striping.places)
        changed = [place for place in (*striping.places, *places) if place not in kept]
        striping.places = places
        if changed:
            striping.due = -math.inf
        concerned: dict[LentSwitch, list[Plane]] = {
            switch: [] for place in changed for switch in place.plane.entries
        }
        for place in places:
            for switch in concerned.keys() & place.plane.entries:
                concerned[switch].append(place.plane)
        for switch, its in concerned.items():
            self._touched[switch] = None
            if its:
                entries = {k: v for plane in its for k, v in plane.entries[switch].items()}
                if group.id in switch.leftovers:
                    switch.sweeper.suspect(self._pages[group.id][1])
                switch.seat(striping.job, group, entries, any(switch in p.tops for p in its))
                self._give_pages(switch, group)
            else:
                switch.unseat(group)

    def _give_pages(self, switch: LentSwitch, group: Group) -> None:
        entries, slots = self._pages[group.id]
        switch.installer.want(("pages", group.id), entries)
        switch.sweeper.mark_used(slots)
        self._touched[switch] = None

    def _publish(self, striping: Striping, now: float) -> None:
        before, waited = striping.group.switches, bool(striping.awaited)
        if striping.due <= now and striping.publish(now):
            self.changes += 1
            if striping.group.switches != before:
                self._recorder.changes.jobs.add(striping.group.job)
        if waited and not striping.awaited and striping.group.wide:
            self._unarranged[striping] = None

    def _send_orders(self, now: float) -> None:
        while self._touched:
            switch, _ = self._touched.popitem()
            if switch not in self.roster:
                continue
            try:
                order = switch.next_order(now)
            except Exception as error:
                self._distrust(switch, error, now)
                continue
            if order:
                if answer := switch.link.send(order):
                    self.take(switch, answer, now)
            elif switch.has_left:
                self._dismiss(switch, "")
        for reader in list(self._readers):
            owed, done = reader
            if all(s.answers >= n or s.problem or s not in self.roster for s, n in owed.items()):
                self._readers.remove(reader)
                done()

    def _distrust(self, switch: LentSwitch, error: Exception, now: float) -> None:
        """An order is built from the tables that the lender gave, so that can fail as well."""
        self.lose_switch(switch, f"its answer makes no sense ({error!r:.200})", now)

    def _note_health(self, switch: LentSwitch, before: str, now: float) -> None:
        if switch.problem and not before:
            self._log(switch, f"is down: {switch.problem}", now, failure=True)
            self._vacate(switch)
        elif before and not switch.problem:
            self._newcomers.add(switch)
            self._log(switch, "is back", now)

    def _vacate(self, switch: LentSwitch) -> None:
        self._unarranged |= dict.fromkeys(self.stripings[n] for n in switch.seats)

    def _dismiss(self, switch: LentSwitch, reason: str) -> None:
        self.roster.remove(switch)
        self._newcomers.discard(switch)
        self._leftovers.pop(switch, None)
        switch.link.close(reason)

    def _switches_of(self, group: Group) -> Iterable[LentSwitch]:
        striping = self.stripings.get(group.id)
        places = striping.places if striping else ()
        return dict.fromkeys(switch for place in places for switch in place.plane.entries)

    def _home_plane(self, group: Group) -> Plane:
        wiring = self._topology.leaves[0]
        host = "" if IPv4Address(wiring.host).is_unspecified else wiring.host
        sockets = wiring.udp_ports
        return Plane({}, tuple((host, sockets.get(m.port, wire.UDP_PORT)) for m in group.members))

    def _log(self, switch: LentSwitch, text: str, now: float, failure: bool = False) -> None:
        """A job's own switch is worth an entry only while the rank that named it is there."""
        if switch.in_reserve:
            return
        job, ticket = self.roster.owner(switch), switch.offer.ticket
        groups = (s.group for s in self.stripings.values() if s.group.job == job)
        if not ticket or any(m.ticket == ticket and not m.left for g in groups for m in g.members):
            text = f"{'switch' if ticket else 'spare'} {switch.name} at {switch.offer.host} {text}"
            self._recorder.log(now, "switch", text, job, failure)
