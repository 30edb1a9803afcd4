"""What the switch cannot run is refused by name when it is loaded."""

import subprocess
import sys

import pytest
from softswitch.programs import Program, assign, call, operand, ref

from netsum_softswitch import Device, Faults, ProgramError, SoftSwitch, UdpPorts, UnsupportedError

NAMED = [{"name": "mine"}]
UNSUPPORTED = {
    r"meters \(mine\)": lambda p: p.json.update(meter_arrays=NAMED),
    "digests": lambda p: p.json.update(learn_lists=NAMED),
    "value sets": lambda p: p.json.update(parse_vsets=NAMED),
    "custom externs": lambda p: p.json.update(extern_instances=NAMED),
    "varbit": lambda p: p.json["header_types"][-1]["fields"].append(["options", "*"]),
    r"big\.x above 128": lambda p: p.header("big", {"x": 136}),
    "action profiles": lambda p: p.table([], type="indirect"),
    "idle timeouts": lambda p: p.table([], support_timeout=True),
    "clone_ingress_pkt_to_egress": lambda p: p.ingress(call("clone_ingress_pkt_to_egress", 1, 1)),
    "recirculate": lambda p: p.egress(call("recirculate", 1)),
    "loops in actions": lambda p: p.ingress(call("_jump", 0)),
    "wider than 128": lambda p: p.ingress(assign("h.a", (">", ("<<", "h.a", 200), 1))),
    "other than v1model": lambda p: p.json["pipelines"].pop(),
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_an_unsupported_construct_is_named(name):
    program = Program(a=8)
    UNSUPPORTED[name](program)
    with pytest.raises(UnsupportedError, match=name):
        program.device()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "not JSON"),
        (Program(a=8).bytes()[:-9], "not JSON"),
        (b"[]", "no pipelines"),
        (b'{"pipelines": []}', "lacks the key"),
        (Program(a=8).ingress(assign("h.b", 1)).bytes(), "no field 'b'"),
        (Program(a=7).bytes(), "whole number of bytes"),
        (Program(a=8).table([], base_default_next="table1").bytes(), "loops through table1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_program_is_explained(text, cause):
    with pytest.raises(ProgramError, match=cause):
        Device(Program().info, text)


def _extract_metadata(program):
    program.header("meta", {"x": 7}, metadata=True)
    program.start["parser_ops"].append(call("extract", ref("regular", "meta")))


def _repeat_a_node(program):
    node = {"name": "table1", "expression": operand(1), "true_next": None, "false_next": None}
    program.json["pipelines"][0]["conditionals"].append(node)


MALFORMED = {
    "metadata cannot be extracted": _extract_metadata,
    "or emitted": lambda p: p.json["deparsers"][0]["order"].append("standard_metadata"),
    "each node needs a name": _repeat_a_node,
    "each state needs a name": lambda p: p.json["parsers"][0]["parse_states"].append(p.start),
    "two fields of h": lambda p: p.json["header_types"][-1]["fields"].append(["a", 8]),
    "a priority must be": lambda p: p.table([], entries=[{"priority": 0.5}]),
    "has other keys": lambda p: setattr(p.info.tables[0].match_fields[0], "match_type", 7),
    "one id": lambda p: setattr(p.info.tables[0].match_fields[0], "id", 2),
}


@pytest.mark.parametrize("cause", MALFORMED)
def test_what_p4c_never_writes_is_refused(cause):
    program = Program(a=8, b=8).table([], keys=[("exact", "h.a"), ("exact", "h.b")])
    MALFORMED[cause](program)
    with pytest.raises(ProgramError, match=cause):
        program.device()


def test_a_p4info_of_another_program_is_refused():
    with pytest.raises(ProgramError, match=r"another program.*table1"):
        Device(Program(a=8).ingress().info, Program(a=8).bytes())


def test_impossible_settings_are_refused():
    mac = "02:00:00:00:00:01"
    ports = UdpPorts(2, "127.0.0.1", mac, 9)
    for cause, make in {
        "loss is a probability": lambda: Faults(loss=1.5),
        "reorder is a probability": lambda: Faults(reorder=float("nan")),
        "a seed is": lambda: Faults(seed=-1),
        "1 to 510 ports": lambda: UdpPorts(0, "127.0.0.1", mac, 9),
        "one address": lambda: UdpPorts(1, "0.0.0.0", mac, 9),
        "not a MAC": lambda: UdpPorts(1, "127.0.0.1", "02:00", 9),
        "CPU port": lambda: SoftSwitch(ports, cpu_port=2),
        "HOST:PORT": lambda: SoftSwitch(ports, listen="9559"),
    }.items():
        with pytest.raises(ValueError, match=cause):
            make()


def test_prebuilding_needs_only_the_standard_library():
    import netsum_cc
    import netsum_softswitch

    folders = [module.__path__[0] + "/.." for module in (netsum_cc, netsum_softswitch)]
    script = f"import sys; sys.path += {folders}; import netsum_softswitch.prebuild"
    subprocess.run([sys.executable, "-I", "-S", "-c", script], check=True)
