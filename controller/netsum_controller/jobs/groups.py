"""Hands out what a group needs besides slots: an id, a ring, tracker pages and table entries."""

import secrets
from collections import deque
from collections.abc import Collection
from random import Random

from netsum_controller.errors import FullError, InvalidError
from netsum_controller.jobs.admission import PendingGroup
from netsum_controller.policies.base import PAGE
from netsum_controller.state import Group, Listed, State, Team, leaves_of
from netsum_controller.switches.pipeline import Pipeline
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import LANES, MAX_RANKS, WORD_BYTES

MAX_RING = 1 << 16
_USUAL_RING = 1024
_RING_BYTES = 3 << 19


def default_ring(words: int) -> int:
    """The ring's length for chunks of this many words.

    Large chunks get a shorter ring, so that a rank's results and its slots stay in the cache.
    """
    fitting = _RING_BYTES // (WORD_BYTES * words)
    return min(_USUAL_RING, 1 << (fitting.bit_length() - 1))


def check_ring(ring: int) -> None:
    if not 1 <= ring <= MAX_RING or ring & (ring - 1):
        raise InvalidError(f"a ring is a power of two up to {MAX_RING}, not {ring}")


def _entries(group: Group | PendingGroup) -> int:
    """The ranks that it may put in one switch's tables. No switch has all of a wide group."""
    if group.wide:
        return MAX_RANKS
    return len(group.members) if isinstance(group, Group) else group.size


def _spans(group: Group | PendingGroup) -> bool:
    """Whether it is summed in two levels."""
    return group.wide or len(leaves_of(group.members)) > 1


class Groups:
    """The running groups, by id, and what is left for more."""

    def __init__(
        self,
        pipeline: Pipeline,
        state: State,
        random: Random,
        ring: int,
        window: int,
        keyed: bool,
        lanes: int,
    ) -> None:
        check_ring(ring)
        self._pipeline = pipeline
        self._state = state
        self._random = random
        self._ring = ring
        self._window = window
        self._keyed = keyed
        self._most_spanning = lanes // LANES
        """The groups that may be summed in two levels."""
        self.by_id = {g.id: g for job in state.jobs.values() for g in job.groups.values()}
        self.owners = {group.id: group.job for group in self.by_id.values()}
        """The job that had each id last."""
        self.reserved: dict[int, int] = {}
        """The ids of an earlier controller's groups, and the ranks of each."""
        self._ranks = sum(map(_entries, self.by_id.values()))
        # Each tracker page takes one entry of the page table.
        self._pages = min(pipeline.tracker_pages, pipeline.sizes["pages"])
        taken = {page for group in self.by_id.values() for page in group.tracker_pages}
        self._free_pages = deque(page for page in range(self._pages) if page not in taken)

    def could_fit(self, pending: PendingGroup, beside: Collection[Group] = ()) -> bool:
        """Whether there would be room if the switch held only these groups of the same job."""
        ranks = _entries(pending) + sum(map(_entries, beside))
        fits = len(beside) < self._pipeline.groups and ranks <= self._rank_limit(len(beside))
        most = self._most_groups(pending.team)
        fits &= most is None or len(beside) < most
        return fits and not self._lacks_lanes(pending, beside)

    def reserve(self, group_id: int, ranks: int) -> None:
        """Keeps an id and table room for an earlier controller's group.

        Even once it is free again, the id is among the last to be handed out.
        """
        self.reserved[group_id] = ranks
        self._state.last_group = max(self._state.last_group, group_id)

    def check_id(self, group_id: int) -> None:
        if not 1 <= group_id <= self._pipeline.groups:
            raise InvalidError(f"a group's id is 1 to {self._pipeline.groups}, not {group_id}")

    def check_room(self, pending: PendingGroup, own_id: int = 0) -> None:
        """Raises FullError unless the group fits. What is reserved for own_id counts as free."""
        reserved = [ranks for group_id, ranks in self.reserved.items() if group_id != own_id]
        groups, ranks = len(self.by_id) + len(reserved), self._ranks + sum(reserved)
        if groups >= self._pipeline.groups:
            raise FullError(f"no room for {pending}: all {groups} groups are in use")
        room = self._rank_limit(groups) - ranks
        if _entries(pending) > room:
            raise FullError(
                f"no room for the {pending.size} ranks of {pending}: "
                f"the switch's tables hold {ranks} and can take {max(room, 0)} more"
            )
        free = self._pipeline.groups - groups
        if pending.team:
            self._check_team(pending, free, room)
        if self._lacks_lanes(pending, self.by_id.values()):
            most = self._most_spanning
            raise FullError(f"no room for {pending}: at most {most} groups may span racks")
        if pending.optional:
            self._check_modest(pending, "job", self._groups_of(pending.job), free, room)

    def create(
        self, pending: PendingGroup, first_seq: int | None, resumed: pb.Membership | None = None
    ) -> Group:
        """Makes a group from a whole pending one that check_room has passed.

        One that resumes keeps its id, epoch and ring. It does without a tracker if none fits that.
        """
        members = pending.members
        if resumed:
            group_id, epoch, first_seq = resumed.group, resumed.epoch, resumed.first_seq
            self._state.epochs[group_id] = epoch
            ring, wanted = resumed.ring, max(1, resumed.ring // PAGE)
            # The ring is the rank's word, and gets no more pages than a new group would.
            count = wanted if ring <= self._ring and wanted <= len(self._free_pages) else 0
        else:
            group_id, epoch = self._next_name()
            count = self._page_count(pending)
            ring = min(self._ring, count * PAGE) or self._ring
        pages = [self._free_pages.popleft() for _ in range(count)]
        window = min(ring, self._window, *(member.max_window for member in members))
        self._ranks += _entries(pending)
        self.owners[group_id] = pending.job
        group = self.by_id[group_id] = Group(
            id=group_id,
            epoch=epoch,
            job=pending.job,
            name=pending.group,
            first_seq=self._random.getrandbits(32) if first_seq is None else first_seq,
            ring=ring,
            members=members,
            tracker_pages=pages,
            max_window=window,
            window=window,
            servers=pending.servers,
        )
        if resumed:
            group.key, group.pool_version = resumed.key, resumed.pool.version
            group.switches = [Listed(s.id, s.host, s.udp_port) for s in resumed.pool.switches]
            group.last_switch = max((switch.id for switch in group.switches), default=0)
        elif self._keyed:
            group.key = 1 + secrets.randbelow((1 << 32) - 1)
        return group

    def release(self, group: Group) -> None:
        del self.by_id[group.id]
        self._ranks -= _entries(group)
        self._free_pages.extend(group.tracker_pages)

    def _lacks_lanes(self, pending: PendingGroup, beside: Collection[Group]) -> bool:
        if pending.missing or not _spans(pending):
            return False
        return sum(map(_spans, beside)) >= self._most_spanning

    def _most_groups(self, team: str) -> int | None:
        return self._state.teams.get(team, Team()).max_groups

    def _check_team(self, pending: PendingGroup, free_groups: int, free_ranks: int) -> None:
        """A team keeps to its max_groups. With none, its further groups leave room for others."""
        own, most = self._groups_of_team(pending.team), self._most_groups(pending.team)
        if most is None and own:
            self._check_modest(pending, "team", own, free_groups, free_ranks)
        elif most is not None and len(own) >= most:
            raise FullError(
                f"no room for {pending}: team {pending.team!r} has max_groups={most}, "
                f"and holds {len(own)}"
            )

    def _check_modest(
        self,
        pending: PendingGroup,
        holder: str,
        own: Collection[Group],
        free_groups: int,
        free_ranks: int,
    ) -> None:
        """A job or a team holds no more than it leaves free, so every later one finds room."""
        tables = [
            ("groups", len(own), 1, free_groups),
            ("ranks", sum(map(_entries, own)), _entries(pending), free_ranks),
        ]
        if _spans(pending):
            free = self._most_spanning - sum(map(_spans, self.by_id.values()))
            tables.append(("groups over several racks", sum(map(_spans, own)), 1, free))
        for what, held, wanted, free in tables:
            if held + wanted > free - wanted:
                raise FullError(
                    f"no room for {pending}: its {holder} holds {held} of the switch's {what}, "
                    f"and leaves the other {free} to other {holder}s"
                )

    def _groups_of(self, name: str) -> Collection[Group]:
        return self._state.jobs[name].groups.values() if name in self._state.jobs else ()

    def _groups_of_team(self, team: str) -> list[Group]:
        jobs = (job for job in self._state.jobs.values() if job.team == team)
        return [group for job in jobs for group in job.groups.values()]

    def _rank_limit(self, other_groups: int) -> int:
        sizes = self._pipeline.sizes
        return min(sizes["members"], sizes["addresses"], sizes["routes"] - other_groups - 1)

    def _next_name(self) -> tuple[int, int]:
        """Ids go round, so an old group's packets are long gone when its id comes back."""
        state, limit = self._state, self._pipeline.groups
        group_id = state.last_group % limit + 1
        while group_id in self.by_id or group_id in self.reserved:
            group_id = group_id % limit + 1
        # A random start makes it unlikely that an earlier controller used the same epoch.
        epoch = (state.epochs.get(group_id, self._random.getrandbits(8)) + 1) % 256
        state.last_group, state.epochs[group_id] = group_id, epoch
        return group_id, epoch

    def _page_count(self, pending: PendingGroup) -> int:
        """Rings shrink before pages run out, so that later groups still get one each.

        A team leaves as many free as it holds, so that its many jobs do not shorten others' rings.
        """
        reserve = min(self._pipeline.groups - len(self.by_id), self._pages // 4)
        if pending.team:
            reserve += sum(len(group.tracker_pages) for group in self._groups_of_team(pending.team))
        elif pending.optional:
            reserve += sum(len(group.tracker_pages) for group in self._groups_of(pending.job))
        pages = max(1, self._ring // PAGE)
        while pages > 1 and 2 * pages > len(self._free_pages) - reserve:
            pages //= 2
        return min(pages, len(self._free_pages))
