"""A switch may apply a batch, and read and list entities, in any order."""

from random import Random

import pytest
from controller.core import rig as rigs
from controller.core.rig import Rig, pipeline

from netsum_controller import policies
from netsum_controller.switches.counters import SLOT_FREED, SLOT_TAKEN, Counters
from netsum_controller.switches.pipeline import MULTICAST, key
from netsum_p4runtime import p4runtime


class Shuffling(rigs.FakeConnection):
    """After each single update, whoever is admitted must have somewhere to go."""

    def __init__(self):
        super().__init__()
        self.random, self.held = Random(1), set()

    def write(self, updates):
        for update in self.random.sample(list(updates), len(updates)):
            super().write([update])
            entity = update.entity
            if entity.HasField("packet_replication_engine_entry"):
                number = entity.packet_replication_engine_entry.multicast_group_entry
                written = key(MULTICAST, id=number.multicast_group_id)
            else:
                written = self._key(entity)
            (self.held.remove if update.type == update.DELETE else self.held.add)(written)
            self._check_routes()

    def read(self, entities):
        found = super().read(self.random.sample(list(entities), len(entities)))
        return self.random.sample(found, len(found))

    def _key(self, entity):
        """A deletion has no action, so the entry is named by its table and its match."""
        table = next(
            t for t in pipeline().info.tables if t.preamble.id == entity.table_entry.table_id
        )
        names = {field.id: field.name for field in table.match_fields}
        match = {names[m.field_id]: m.SerializeToString() for m in entity.table_entry.match}
        exact = {
            names[m.field_id]: int.from_bytes(m.exact.value, "big")
            for m in entity.table_entry.match
        }
        return table.preamble.alias, exact.get("group"), tuple(sorted(match.items()))

    def _check_routes(self):
        groups = {MULTICAST: {k[1][0][1] for k in self.held if k[0] == MULTICAST}}
        for table in ("members", "routes", "addresses"):
            groups[table] = {k[1] for k in self.held if k[0] == table}
        assert groups["members"] <= groups["routes"] <= groups["addresses"] & groups[MULTICAST]


def test_nobody_is_admitted_before_their_routes_or_after(monkeypatch):
    monkeypatch.setattr(rigs, "FakeConnection", Shuffling)
    rig = Rig(slots=64)
    for number in range(4):
        a, b = rig.start(f"a{number}", 3), rig.start(f"b{number}")
        rig.core.set_policy(policies.create(("fair", "static")[number % 2]), rig.now)
        assert (rig.summed(a, range(5)), rig.summed(b, range(3))) == (5, 3)
        assert [job.switch_chunks for job in rig.status().jobs] == [5, 3]
        written = len(rig.link.updates)
        rig.core.resync()
        assert len(rig.link.updates) == written
        rig.leave([*a, *b])
    assert rig.entries() == {} and not rig.status().warnings


@pytest.mark.parametrize("order", [list, reversed])
def test_traffic_between_two_counters_does_not_hide_a_stranded_slot(order):
    class Busy:
        counts = {SLOT_TAKEN: 1, SLOT_FREED: 0}  # noqa: RUF012

        def read(self, entities):
            for entity in order(entities):
                answer = p4runtime.Entity(counter_entry=entity.counter_entry)
                answer.counter_entry.data.packet_count = self.counts[
                    entity.counter_entry.index.index
                ]
                self.counts = {cell: count + 10 for cell, count in self.counts.items()}
                yield answer

    assert Counters(pipeline(), Busy()).most_in_use() >= 1
