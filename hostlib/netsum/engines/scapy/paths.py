"""Which switch of the pool each packet takes. docs/protocol.md has the rules that ranks share."""

from collections import Counter
from collections.abc import Hashable, Iterable

from netsum.engines.pools import Address, Pool, Switch, SwitchCounters
from netsum.native import ffi, lib
from netsum_protocol.wire import LANES

HELD_POOLS = 8
SILENT_HAILS = 10


def _deal(switches: Iterable[Switch]) -> list[int]:
    """The id of each lane's switch."""
    among, lanes = tuple(switches), ffi.new("uint8_t[]", lib.NS_POOL_LANES)
    lib.ns_deal_lanes(Pool(0, 0, among).to_c(), lanes)
    return [among[index].id for index in lanes]


class Paths:
    """The latest pool says which switches exist, and the agreed one has their shares."""

    def __init__(self, pool: Pool, ring: int, over_racks: bool) -> None:
        self._over_racks = over_racks
        self._agreed, self._held = pool, [pool]
        self._turns: Counter[Hashable] = Counter()
        self._taken = [(-1, 0)] * ring
        """By ring position: the last chunk that was sent, and its switch."""
        self._chunks: Counter[int] = Counter()
        self._avoided: set[int] = set()
        self.unanswered: dict[int, int] = {}
        """The switches in doubt, and how often each has been hailed."""
        self.hold(pool)

    def hold(self, pool: Pool) -> None:
        self.latest, self._held = pool, [pool, *self._held][:HELD_POOLS]
        self.addresses = {switch.id: switch.address for switch in pool.switches}
        self.unanswered = {id_: n for id_, n in self.unanswered.items() if id_ in self.addresses}
        self._deal()

    def agree(self, version: int) -> None:
        """From the next chunk on, the shares are this version's. 0 keeps the last."""
        if version not in (0, self._agreed.version):
            found = next((pool for pool in self._held if pool.version == version), self.latest)
            self._agreed = found._replace(version=version)
            self._deal()

    def knows(self, sender: Address) -> bool:
        """A peer that never gets the latest pool still answers by the agreed one's switches."""
        return sender in self.latest.addresses or sender in self._agreed.addresses

    def avoid(self, switches: set[int]) -> None:
        if switches != self._avoided:
            self._avoided = switches
            self._deal()

    def take(self, position: int) -> bool:
        """Gives a chunk its switch, or another if that is unusable. Says whether it is new."""
        before = self._taken[position % len(self._taken)]
        if before[0] == position and not self._usable and before[1] in self.addresses:
            return False
        self._taken[position % len(self._taken)] = now = position, self.of(position)
        return now != before

    def of(self, position: int) -> int:
        """The switch for any packet about this chunk, so that they all keep their order."""
        sent, switch = self._taken[position % len(self._taken)]
        if sent == position and switch in self._usable:
            return switch
        stripe = position // self._agreed.stripe
        # The drift spreads a plane's chunks over its spines.
        return self._lanes[(stripe + self._over_racks * stripe // LANES) % len(self._lanes)]

    def in_turn(self, series: Hashable) -> int:
        """Each usable switch that answers, in turn, for the next of a series of packets."""
        self._turns[series] += 1
        answering = [switch for switch in self._usable if self.unanswered.get(switch, 0) < 2]
        switches = answering or self._usable or list(self.addresses)
        return switches[self._turns[series] % len(switches)]

    def doubt(self, switch: int) -> None:
        """Has the switch hailed until it answers, if there is another to take its place."""
        if len(self.addresses) > 1:
            self.unanswered.setdefault(switch, 0)

    def silent(self) -> set[int]:
        return {switch for switch, hails in self.unanswered.items() if hails >= SILENT_HAILS}

    def on_result(self, position: int) -> None:
        self._chunks[self.of(position)] += 1

    def counters(self) -> list[SwitchCounters]:
        silent = self.silent()
        return [SwitchCounters(s, self._chunks[s], s in silent) for s in self.addresses]

    def _deal(self) -> None:
        """Only the lanes of unusable switches move."""
        self._usable = usable = [s for s in self.addresses if s not in self._avoided]
        others = [switch for switch in self._agreed.switches if switch.id in usable]
        if not any(switch.share for switch in others):
            others = [switch for switch in self.latest.switches if switch.id in usable]
        substitutes = iter(_deal(others or self.latest.switches))
        self._lanes = [
            s if s in usable else next(substitutes) for s in _deal(self._agreed.switches)
        ]
