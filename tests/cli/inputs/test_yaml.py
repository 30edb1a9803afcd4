"""Topology, fabric and scenario files: other spellings, slips and bombs."""

import re
from pathlib import Path

import pytest

from netsum_cli.fabric import fabric_file
from netsum_protocol import yaml_files
from netsum_sim import contenders, scenario
from netsum_sim.errors import ScenarioError
from netsum_testbed.topology import Topology, load_topology

FILES = {
    "topology": (
        lambda path: load_topology(str(path)),
        "hosts: [h1, h2]\nswitches: [s1]\nlink:\n  mtu: 1500\n",
    ),
    "fabric": (
        fabric_file.read,
        "slots: 64\nswitches:\n- address: 127.0.0.1:1\n  host: 10.0.0.9\n  window: 8\n  ports:\n"
        "  - {number: 1, ip: 10.0.0.1, mac: 02:00:00:00:00:0a}\n",
    ),
    "scenario": (
        scenario.load,
        "jobs: 2\npolicies: [none, dsa]\nkinds:\n  a: {model: resnet-50, compute: 1ms}\n",
    ),
}
SPELLINGS = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "quoted numbers": lambda text: re.sub(r": (\d+)\n", r': "\1"\n', text).encode(),
    "capital keys": lambda text: re.sub(r"(?m)^\w+", lambda key: key[0].upper(), text).encode(),
    "lists with no brackets": lambda text: re.sub(r"[][]", "", text).encode(),
    "names": lambda text: (
        text.replace("resnet", "ResNet").replace("02:00:00:00:00:0a", "02-00-00-00-00-0A").encode()
    ),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mon réseau.yaml"


@pytest.mark.parametrize("kind", FILES)
def test_every_spelling_gives_the_same(path, kind):
    load, text = FILES[kind]
    path.write_text(text)
    expected = load(path)
    for name, spell in SPELLINGS.items():
        path.write_bytes(spell(text))
        assert load(path) == expected, name


@pytest.mark.parametrize("encoding", ["utf-32", "utf-16-le", "cp1252"])
def test_another_encoding_is_refused_by_name(path, encoding):
    path.write_text("hosts: 2  # caf\xe9 \n", encoding=encoding)
    with pytest.raises(yaml_files.FileError, match=r"not text in UTF-8 or UTF-16 .*save it as"):
        yaml_files.load(path, Topology)


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("spaces", [" ", "  ", ": "])
def test_no_break_spaces_are_named(path, kind, spaces):
    load, text = FILES[kind]
    path.write_text(text.replace(spaces, spaces.replace(" ", "\xa0")), encoding="utf-8")
    with pytest.raises(Exception, match="no-break spaces"):
        load(path)


def test_built_in_names_in_any_case():
    assert scenario.load("Smoke") == scenario.load("smoke")
    assert contenders.find("FCFS", {}) is contenders.BUILT_IN["fcfs"]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))
REFUSED = {
    ":1: .*put a space after the colon": "hosts:2",
    ":2: .*use straight quotes": "hosts: 2\nlink: {rate: \u201c1mbit\u201d}",
    ":2: .*write a decimal point": "hosts: 2\nlink: {loss: 0,5%}",
    ":1: .*remove the Markdown fence": "```yaml\nhosts: 2\n```",
    ":1: the tag .*python/object": "hosts: !!python/object/apply:os.getcwd []",
    r":2: \\x1b: unknown key": 'hosts: 2\n"\\e": 1',
    ":2: link.rate: 'x+[.]{3}x+' is not a rate": "hosts: 2\nlink: {rate: " + "x" * 9999 + "}",
    ":": 'hosts: "\\U99999999"',
    ": larger than the limit": "#" * (yaml_files.MAX_BYTES + 1),
    ":1: nested over 32": "[" * 33 + "]" * 33,
    ":1: .*nest": "[" * 100_000,
    ":1: over 100,000 values$": "[" + "a, " * 300_000,
    r":\d+: over 100,000 values, with aliases": LAUGHS,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_is_one_short_line_with_the_cause(path: Path, message):
    path.write_text(REFUSED[message], encoding="utf-8")
    with pytest.raises(yaml_files.FileError, match=f"réseau.yaml{message}") as refusal:
        yaml_files.load(path, Topology)
    assert len(str(refusal.value)) < len(str(path)) + 500


def test_a_small_file_cannot_ask_for_endless_work(path):
    path.write_text("iterations: 9999\nkinds: {a: {layers: [{size: 1MB, partitions: 999}]}}")
    with pytest.raises(ScenarioError, match="they send 39,956,004 tensors"):
        scenario.load(path)


def test_a_wrong_number_is_quoted():
    with pytest.raises(ValueError, match="jobs: 'four' is not a whole number"):
        yaml_files.changed(scenario.load("smoke"), {"jobs": "four"})
