"""What the controller reads at launch: the P4Info, the fabric and its own options."""

import re

import pytest
from controller.core.rig import Rig, pipeline
from support.paths import ROOT

from netsum_controller import InvalidError, Pipeline, Wiring
from netsum_controller.server.access.addresses import checked_host
from netsum_controller.switches import counters, entries
from netsum_p4runtime import p4info
from netsum_pipelines import P4INFO, SHIPPED_WORDS, shipped

P4 = ROOT / "p4src"


@pytest.mark.parametrize("words", SHIPPED_WORDS)
def test_sizes_come_from_the_p4info(words):
    build = Pipeline.load(shipped(words) / P4INFO)
    assert (build.words, build.slots, build.groups) == (
        words,
        32768 if words == 64 else 16384,
        1023,
    )


def test_an_odd_word_is_counted():
    info = p4info.P4Info.FromString(pipeline().info.SerializeToString())
    info.registers.add(preamble={"alias": "w1_"})
    assert Pipeline(info).words == 33


def test_constants_match_the_p4():
    source = (P4 / "shared/metadata.p4").read_text()
    declared = {name: int(value) for name, value in re.findall(r"> (\w+) = (\d+);", source)}
    ours = {f"EVENT_{name.upper()}": value for name, value in counters.EVENTS.items()}
    for module, prefix in ((counters, "SLOT_"), (entries, "MODE_")):
        ours |= {name: value for name, value in vars(module).items() if name.startswith(prefix)}
    assert ours == {name: declared[name] for name in ours}


@pytest.mark.parametrize("content", [None, b"", b"tables {", b"\xff\xfe\x00"])
def test_a_bad_p4info_is_named(tmp_path, content):
    path = tmp_path / "other.txtpb"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InvalidError, match=r"other\.txtpb"):
        Pipeline.load(path)


@pytest.mark.parametrize(
    ("ports", "cause"),
    [
        ([{"number": 1}], "either udp_port, or both ip and mac"),
        ([{"number": 1, "udp_port": 5}, {"number": 1, "udp_port": 6}], "have the number 1"),
        ([{"number": 1, "udp_port": 5, "speed": 10}], "speed"),
        ([{"number": 1, "ip": "10.0.0.1", "mac": "02:00:00:00:00:01"}], "switch's own address"),
    ],
)
def test_bad_wiring_is_refused(ports, cause):
    with pytest.raises(ValueError, match=cause):
        Wiring(host="10.0.0.1", window=8, ports=ports)


@pytest.mark.parametrize("name", ["", "baie é", "s1\n", "s" * 65])
def test_a_bad_name_for_a_switch_is_quoted(name):
    with pytest.raises(ValueError, match=re.escape(f"{name!r} is not 1 to 64 of A-Z")):
        Wiring(name=name, host="10.0.0.1", window=8)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"slots": -1}, "0 to 16384 slots"),
        ({"slots": 16385}, "0 to 16384 slots"),
        ({"policy": "lottery"}, "choose from fair, fcfs, preempt, static"),
        ({"ring": 48}, "power of two"),
        ({"lease_seconds": 0}, "positive"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InvalidError, match=cause):
        Rig(**options)


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
def test_only_loopback_is_allowed_unless_insecure(host):
    with pytest.raises(InvalidError, match="not a loopback address"):
        checked_host(f"{host}:0", insecure=False)
    assert checked_host(f"{host}:0", insecure=True) == host.strip("[]")
    assert checked_host("[::1]:0", insecure=False) == "::1"
