"""Writes small programs as p4c would, so that these tests need no p4c."""

import json

from netsum_p4runtime import p4info, p4runtime
from netsum_softswitch import Device

STANDARD = {
    **{"ingress_port": 9, "egress_spec": 9, "egress_port": 9, "instance_type": 32},
    **{"packet_length": 32, "enq_timestamp": 32, "enq_qdepth": 19, "deq_timedelta": 32},
    **{"deq_qdepth": 19, "ingress_global_timestamp": 48, "egress_global_timestamp": 48},
    **{"mcast_grp": 16, "egress_rid": 16, "checksum_error": 1, "parser_error": 32, "priority": 3},
}
ERRORS = "NoError PacketTooShort NoMatch StackOutOfBounds HeaderTooShort ParserTimeout"
INSERT, MODIFY, DELETE = p4runtime.Update.INSERT, p4runtime.Update.MODIFY, p4runtime.Update.DELETE


def operand(value):
    """A number, a field as 'header.field', an (operator, left, right) tuple, or JSON as it is."""
    if isinstance(value, int):
        return {"type": "hexstr", "value": hex(value)}
    if isinstance(value, str):
        return {"type": "field", "value": value.replace("std.", "standard_metadata.").split(".")}
    if isinstance(value, tuple):
        parts = dict(zip(("right", "left", "cond"), map(operand, value[:0:-1]), strict=False))
        return {"type": "expression", "value": {"op": value[0], "left": None, **parts}}
    return value


def ref(kind, name):
    return {"type": kind, "value": name}


def call(op, *operands):
    return {"op": op, "parameters": [operand(each) for each in operands]}


def assign(target, value):
    return call("assign", target, value)


class Program:
    """Parses and emits the header h. A negative width makes a field signed."""

    def __init__(self, **fields):
        self.info = p4info.P4Info()
        self.start = {"name": "start", "parser_ops": [], "transition_key": [], "transitions": []}
        self.json = {
            "header_types": [],
            "headers": [],
            "errors": [[name, n] for n, name in enumerate(ERRORS.split())],
            "parsers": [{"init_state": "start", "parse_states": [self.start]}],
            "deparsers": [{"order": []}],
            "actions": [],
            "register_arrays": [],
            "counter_arrays": [],
            "pipelines": [
                {"name": name, "init_table": None, "tables": [], "conditionals": []}
                for name in ("ingress", "egress")
            ],
        }
        self.header("standard_metadata", STANDARD, metadata=True)
        if fields:
            self.header("h", fields)
            self.start["parser_ops"].append(call("extract", ref("regular", "h")))

    def header(self, name, fields, metadata=False):
        shapes = [[field, abs(width), width < 0] for field, width in fields.items()]
        self.json["header_types"].append({"name": name, "fields": shapes})
        number = len(self.json["headers"])
        spec = {"name": name, "id": number, "header_type": name, "metadata": metadata}
        self.json["headers"].append(spec)
        if not metadata:
            self.json["deparsers"][0]["order"].append(name)
        return number

    def register(self, name, width, size):
        self.json["register_arrays"].append({"name": name, "size": size, "bitwidth": width})
        self.info.registers.add(preamble={"id": len(self.info.registers) + 1, "name": name})
        return ref("register_array", name)

    def counter(self, name, size):
        self.json["counter_arrays"].append({"name": name, "size": size})
        self.info.counters.add(preamble={"id": len(self.info.counters) + 1, "name": name})
        return ref("counter_array", name)

    def table(self, primitives, keys=(), parameter=None, control=0, **spec):
        """Appends a table with one action, which is the default if there are no keys.

        Keys are (match kind, field). The nth table and its action have id n, from 1.
        """
        number = len(self.json["actions"]) + 1
        name, action = f"table{number}", f"action{number}"
        data = [{"name": "value", "bitwidth": parameter}] if parameter else []
        self.json["actions"].append(
            {"name": action, "id": number, "runtime_data": data, "primitives": primitives}
        )
        table = {
            **{"name": name, "type": "simple", "max_size": 64, "action_ids": [number]},
            **{"next_tables": {}, "base_default_next": None},
            "key": [{"match_type": k, "name": f, "target": operand(f)["value"]} for k, f in keys],
            **({} if keys else {"default_entry": {"action_id": number, "action_data": []}}),
            **spec,
        }
        pipeline = self.json["pipelines"][control]
        if pipeline["tables"]:
            pipeline["tables"][-1]["base_default_next"] = name
        else:
            pipeline["init_table"] = name
        pipeline["tables"].append(table)
        params = [{"id": 1, **each} for each in data]
        self.info.actions.add(preamble={"id": number, "name": action}, params=params)
        fields = [{"id": n, "name": f, "match_type": k.upper()} for n, (k, f) in enumerate(keys, 1)]
        self.info.tables.add(
            preamble={"id": number, "name": name}, match_fields=fields, action_refs=[{"id": number}]
        )
        return self

    def ingress(self, *primitives):
        return self.table(list(primitives))

    def egress(self, *primitives):
        return self.table(list(primitives), control=1)

    def bytes(self):
        return json.dumps(self.json).encode()

    def device(self):
        return Device(self.info, self.bytes())

    def config(self, cookie=1):
        return {"p4info": self.info, "p4_device_config": self.bytes(), "cookie": {"cookie": cookie}}


def shortest(value):
    return value.to_bytes((value.bit_length() + 7) // 8 or 1, "big")


def entry(table, matches, value=None, priority=0):
    """Each match is a FieldMatch's one field, or None for a wildcard."""
    message = p4runtime.TableEntry(table_id=table, priority=priority)
    for number, match in enumerate(matches, 1):
        if match:
            message.match.add(field_id=number, **match)
    if value is not None:
        message.action.action.action_id = table
        message.action.action.params.add(param_id=1, value=shortest(value))
    return message


def exact(value):
    return {"exact": {"value": shortest(value)}}


def update(kind, **entity):
    return p4runtime.Update(type=kind, entity=entity)


def multicast(kind, group, replicas=()):
    listed = [{"egress_port": port, "instance": instance} for port, instance in replicas]
    body = {"multicast_group_entry": {"multicast_group_id": group, "replicas": listed}}
    return update(kind, packet_replication_engine_entry=body)


def pack(widths, values):
    number = 0
    for width, value in zip(widths, values, strict=True):
        number = number << abs(width) | value % (1 << abs(width))
    return number.to_bytes(sum(map(abs, widths)) // 8, "big")


def mirror():
    """Returns each UDP frame to its sender, with the frame as it arrived for its payload."""
    program = Program()
    fields = {"dst": 48, "src": 48, "type": 16, "version": 16, "length": 16, "middle": 64}
    fields |= {"from_ip": 32, "to_ip": 32, "from_port": 16, "to_port": 16, "size": 16, "sum": 16}
    program.header("outer", fields)
    program.header("h", fields)
    program.start["parser_ops"].append(call("extract", ref("regular", "h")))
    return program.ingress(
        call("assign_header", ref("header", "outer"), ref("header", "h")),
        assign("outer.to_ip", "h.from_ip"),
        assign("outer.to_port", "h.from_port"),
        assign("outer.size", ("+", "h.size", 42)),
        assign("std.egress_spec", "std.ingress_port"),
    )
