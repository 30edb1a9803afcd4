"""The controller's requests, held to the P4Info that p4c gave for each Tofino."""

from collections import defaultdict

import pytest
from google.protobuf import text_format

from netsum_controller import Core, Pipeline, Port, Wiring, policies
from netsum_p4runtime import p4info, p4runtime
from netsum_pipelines import P4INFO
from netsum_pipelines.tofino import CHIPS, Fit
from netsum_protocol.v1 import controller_pb2 as pb

PORTS = tuple(
    Port(number=4 * n, ip=f"10.0.0.{n + 1}", mac=f"02:00:00:00:00:{n:02x}") for n in range(16)
)
WIRING = Wiring(host="10.0.0.254", window=1024, ports=PORTS)


def fits(value, field):
    return len(value) > 0 and int.from_bytes(value, "big") < 1 << field.bitwidth


class Referee:
    """Takes only what P4Runtime allows for a P4Info. It forwards nothing, and counts nothing."""

    def __init__(self, path):
        info = text_format.Parse(path.read_text(), p4info.P4Info())
        self.tables = {table.preamble.id: table for table in info.tables}
        self.actions = {action.preamble.id: action for action in info.actions}
        self.counters = {counter.preamble.id: counter for counter in info.counters}
        self.entries = defaultdict(set)

    def write(self, updates):
        for update in updates:
            if update.entity.WhichOneof("entity") == "packet_replication_engine_entry":
                continue
            entry = update.entity.table_entry
            table = self.tables[entry.table_id]
            self._check_match(table, entry)
            held = self.entries[table.preamble.alias]
            key = frozenset(match.SerializeToString() for match in entry.match)
            assert (key in held) == (update.type != p4runtime.Update.INSERT)
            if update.type == p4runtime.Update.DELETE:
                held.remove(key)
                continue
            self._check_action(table, entry.action.action)
            held.add(key)
            assert len(held) <= table.size

    def _check_match(self, table, entry):
        given = {match.field_id: match for match in entry.match}
        for field in table.match_fields:
            match = given.pop(field.id, None)
            if field.match_type == field.EXACT:
                assert match and fits(match.exact.value, field), field.name
            elif match:
                assert fits(match.ternary.value, field) and fits(match.ternary.mask, field)
        assert not given
        assert bool(entry.priority) == any(f.match_type == f.TERNARY for f in table.match_fields)

    def _check_action(self, table, call):
        assert call.action_id in [r.id for r in table.action_refs if r.scope != r.DEFAULT_ONLY]
        given = {param.param_id: param.value for param in call.params}
        for param in self.actions[call.action_id].params:
            assert fits(given.pop(param.id), param), param.name
        assert not given

    def read(self, entities):
        cells = [entity for entity in entities if entity.HasField("counter_entry")]
        for cell in cells:
            assert (
                cell.counter_entry.index.index < self.counters[cell.counter_entry.counter_id].size
            )
        return cells

    def packet_out(self, frame):
        """It holds no sums to sweep."""


def exercise(build, referee):
    """More jobs than the tracker has full rings for, under every policy."""
    core = Core(build, WIRING, referee, seed=1)
    core.resync()
    tickets = [
        core.join(
            pb.JoinRequest(
                job=f"job{job}",
                rank=rank,
                world_size=2,
                host=str(PORTS[(job + rank) % len(PORTS)].ip),
                udp_port=10000 + job,
                path=core.get_path(),
            ),
            0.0,
        )
        for job in range(40)
        for rank in range(2)
    ]
    for name in policies.BUILT_IN:
        core.set_policy(policies.create(name), 0.0)
    written = {name for name, held in referee.entries.items() if held}
    for ticket in tickets:
        core.leave(pb.LeaveRequest(lease=ticket.membership.lease), 0.0)
    return core, written


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.target)
def test_the_controller_writes_what_the_p4info_allows(chip):
    referee, fit = Referee(chip.folder / P4INFO), Fit.load(chip)
    core, written = exercise(Pipeline.load(chip.folder / P4INFO), referee)
    assert written == {table.preamble.alias for table in referee.tables.values()}
    assert [name for name, held in referee.entries.items() if held] == ["hosts"]
    status = core.status(0.0)
    assert (status.words, status.slots.total) == (fit.words, fit.slots)


def test_writes_for_a_larger_tracker_are_noticed():
    path = CHIPS[0].folder / P4INFO
    larger = Pipeline.load(path)
    larger.tracker_pages *= 2
    with pytest.raises(AssertionError, match="tracker_page"):
        exercise(larger, Referee(path))
