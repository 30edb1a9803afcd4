"""A P4Runtime server with the rules and habits that open-p4studio's sources show.

It holds no switch logic: it checks requests and keeps entries. Frames and counts come only from a
chip that a test puts behind it.
"""

import queue
import struct
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import grpc
from google.rpc import code_pb2

from netsum_controller import Pipeline
from netsum_p4runtime import add_servicer, p4runtime

Code = grpc.StatusCode
_MULTICAST_GROUPS = 1 << 15
"""The higher ids are kept for clone sessions."""
_PORTS_IN_A_PIPE = 72


def number(value, field):
    """Only a byte string of the field's full width is taken."""
    assert len(value) == (field.bitwidth + 7) // 8, f"{field.name} is not of full width"
    found = int.from_bytes(value, "big")
    assert found < 1 << field.bitwidth, f"{field.name} overflows"
    return found


def unpacked(config):
    """The binary and the context. The driver reads four lengths, whatever it is given."""
    parts = []
    for _ in range(4):
        assert len(config) >= 4, "the driver would read past the end"
        (length,) = struct.unpack_from("<I", config)
        parts.append(config[4 : 4 + length])
        config = config[4 + length :]
    name, binary, context, pipeline = parts
    assert 0 < len(name) <= 100 and not pipeline and not config
    return binary, context


class Referee:
    """Takes only what that server allows for a P4Info."""

    def __init__(self, info, chip=None):
        self.tables = {table.preamble.id: table for table in info.tables}
        self.actions = {action.preamble.id: action for action in info.actions}
        self.counters = {counter.preamble.id: counter for counter in info.counters}
        self.entries, self.groups = defaultdict(dict), {}
        self._chip, self._decode = chip, Pipeline(info).decode

    def held(self):
        """The tables' entries and the multicast groups, by name."""
        tables = (self.groups, *self.entries.values())
        return dict(self._decode(entity) for table in tables for entity in list(table.values()))

    def write(self, updates):
        for update in updates:
            deleting = update.type == update.DELETE
            if update.entity.HasField("table_entry"):
                entry = update.entity.table_entry
                table = self.tables[entry.table_id]
                held, room = self.entries[table.preamble.alias], table.size
                key = self._checked_match(table, entry)
                if not deleting:
                    self._check_action(table, entry.action.action)
            else:
                held, room = self.groups, _MULTICAST_GROUPS
                key = self._checked_group(update.entity.packet_replication_engine_entry)
            assert (key in held) == (update.type != update.INSERT), "it exists, or is missing"
            entity = held.pop(key) if deleting else update.entity
            if not deleting:
                held[key] = entity
            assert len(held) <= room, "the table is full"
            if self._chip:
                name, action = self._decode(entity)
                self._chip.set(name, None if deleting else action)

    def read(self, entities):
        return [found for entity in entities for found in self._read(entity)]

    def packet_out(self, frame):
        """It holds no sums to sweep."""

    def _read(self, entity):
        if entity.HasField("table_entry"):
            return self.entries[self.tables[entity.table_entry.table_id].preamble.alias].values()
        if entity.packet_replication_engine_entry.HasField("multicast_group_entry"):
            return self.groups.values()
        assert entity.HasField("counter_entry"), "registers and value sets cannot be read"
        cell = p4runtime.CounterEntry()
        cell.CopyFrom(entity.counter_entry)
        counter = self.counters[cell.counter_id]
        if not cell.HasField("index"):
            cells = (
                {"counter_id": cell.counter_id, "index": {"index": n}} for n in range(counter.size)
            )
            return self.read([p4runtime.Entity(counter_entry=each) for each in cells])
        assert cell.index.index < counter.size
        if self._chip:
            cell.data.packet_count = self._chip.count(counter.preamble.alias, cell.index.index)
        return [p4runtime.Entity(counter_entry=cell)]

    def _checked_group(self, entry):
        group = entry.multicast_group_entry
        assert 0 < group.multicast_group_id < _MULTICAST_GROUPS
        # A replica's instance is its replication id.
        replicas = [(replica.egress_port, replica.instance) for replica in group.replicas]
        assert len(set(replicas)) == len(replicas), "a replica is there twice"
        for port, instance in replicas:
            assert port < 512 and port % 128 < _PORTS_IN_A_PIPE and instance < 1 << 16
        return group.multicast_group_id

    def _checked_match(self, table, entry):
        given, key = {match.field_id: match for match in entry.match}, []
        for field in table.match_fields:
            match = given.pop(field.id, None)
            if field.match_type == field.EXACT:
                assert match, f"{field.name} is missing"
                key.append(number(match.exact.value, field))
            elif match is None:
                key.append(None)
            elif field.match_type == field.RANGE:
                low, high = number(match.range.low, field), number(match.range.high, field)
                assert low <= high and (low, high) != (0, (1 << field.bitwidth) - 1)
                key.append((low, high))
            else:
                value, mask = number(match.ternary.value, field), number(match.ternary.mask, field)
                assert mask and value & mask == value
                key.append((value, mask))
        assert not given
        assert bool(entry.priority) == any(f.match_type != f.EXACT for f in table.match_fields)
        assert entry.priority < 1 << 24
        return (*key, entry.priority)

    def _check_action(self, table, call):
        assert call.action_id in [r.id for r in table.action_refs if r.scope != r.DEFAULT_ONLY]
        given = {param.param_id: param.value for param in call.params}
        for param in self.actions[call.action_id].params:
            number(given.pop(param.id), param)
        assert not given


def _id(election_id):
    return election_id.high << 64 | election_id.low


class Server(ExitStack):
    """One device on loopback. It ends with an error if it had to refuse a request as malformed.

    load(binary, context) gives the context of a chip, whose CPU port is cpu_port.
    """

    def __init__(self, load=None, cpu_port=None):
        super().__init__()
        self.referee, self.loaded, self.packets_out = None, [], []
        self.lock = threading.RLock()
        self._load, self._cpu_port, self._chip = load, cpu_port, None
        self._cookie, self.bids, self._refused = None, {}, []

    def __enter__(self):
        self._chips = self.enter_context(ExitStack())
        threads = self.enter_context(ThreadPoolExecutor(16))
        server = grpc.server(threads, options=[("grpc.max_receive_message_length", 256 << 20)])
        add_servicer(self, server)
        self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        self.callback(lambda: server.stop(0).wait())
        return self

    def __exit__(self, *error):
        super().__exit__(*error)
        assert not self._refused

    def process(self, port, frame):
        with self.lock:
            return self._chip.process(port, frame)

    def Capabilities(self, request, context):
        context.abort(Code.UNIMPLEMENTED, "")

    def GetForwardingPipelineConfig(self, request, context):
        with self._serving(context):
            return p4runtime.GetForwardingPipelineConfigResponse(config={"cookie": self._cookie})

    def SetForwardingPipelineConfig(self, request, context):
        with self._serving(context, request.election_id, needs_program=False):
            assert request.action == request.VERIFY_AND_COMMIT
            self.loaded.append(unpacked(request.config.p4_device_config))
            self._chips.close()
            self._chip = self._load and self._chips.enter_context(self._load(*self.loaded[-1]))
            self.referee = Referee(request.config.p4info, self._chip)
            self._cookie = request.config.cookie
            return p4runtime.SetForwardingPipelineConfigResponse()

    def Write(self, request, context):
        with self._serving(context, request.election_id):
            assert request.atomicity == request.CONTINUE_ON_ERROR
            self.referee.write(request.updates)
            return p4runtime.WriteResponse()

    def Read(self, request, context):
        with self._serving(context):
            return iter([p4runtime.ReadResponse(entities=self.referee.read(request.entities))])

    def StreamChannel(self, requests, context):
        stream = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(requests, stream), daemon=True).start()
        return iter(stream.get, None)

    @contextmanager
    def _serving(self, context, election_id=None, needs_program=True):
        with self.lock:
            if election_id is not None and _id(election_id) != self.bids.get(self._primary()):
                context.abort(Code.PERMISSION_DENIED, "not the primary")
            if needs_program and not self.referee:
                context.abort(Code.FAILED_PRECONDITION, "no program")
            try:
                yield
            except (AssertionError, KeyError) as error:
                self._refused.append(repr(error))
                context.abort(Code.INVALID_ARGUMENT, repr(error))

    def _listen(self, requests, stream):
        with suppress(grpc.RpcError):
            for request in requests:
                with self.lock:
                    if request.HasField("arbitration"):
                        self._arbitrate(stream, _id(request.arbitration.election_id))
                    elif stream is self._primary():
                        self._packet_out(request.packet)
        with self.lock:
            self._arbitrate(stream, None)
        stream.put(None)

    def _packet_out(self, packet):
        self.packets_out.append(packet.payload)
        if self._chip:
            self._chip.process(self._cpu_port, packet.payload)

    def _primary(self):
        """The highest id of an open stream. One that has left is forgotten, and the next leads."""
        return max(self.bids, key=self.bids.get, default=None)

    def _arbitrate(self, stream, bid):
        """The others hear nothing unless the primary changes, and nobody ever hears NOT_FOUND."""
        before, earlier = self._primary(), self.bids.pop(stream, None)
        if bid is not None:
            self.bids[stream] = bid
        primary = self._primary()
        for each in self.bids:
            if primary is not before or (each is stream and bid != earlier):
                high, low = divmod(self.bids[primary], 1 << 64)
                code = code_pb2.OK if each is primary else code_pb2.ALREADY_EXISTS
                news = {"election_id": {"high": high, "low": low}, "status": {"code": code}}
                each.put(p4runtime.StreamMessageResponse(arbitration=news))
