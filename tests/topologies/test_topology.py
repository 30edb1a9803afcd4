"""Topology files, as people write them and as they get them wrong."""

import pytest
from support.paths import ROOT

from netsum_testbed import LinkSettings, TestbedError, leaf_spine, load_topology, star
from netsum_testbed.plan import cables

SHIPPED = ROOT / "topologies"
TEXT = "# café\nhosts: 2\nlink:\n  rate: 200mbit\n  delay: 2ms\n  loss: 1%\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "my net.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_topology(str(path))

    return load


def test_the_shipped_files():
    assert load_topology(str(SHIPPED / "star.yaml")).hosts == load_topology("star").hosts
    topology = load_topology(str(SHIPPED / "two-jobs.yaml"))
    assert [link.rate for link in topology.all_links()] == [200e6] * 5 + [100e6]
    assert topology.jobs["small"].hosts == ("h5", "h6")
    lossy = topology.overridden(LinkSettings(loss=0.5))
    assert {link.loss for link in lossy.all_links()} == {0.5}


def test_a_burst_is_at_least_two_frames():
    bursts = [cables(star(1, rate="20mbit", burst=given))[0].burst for given in (None, "8kB", 0)]
    assert bursts == [80_000, 8000, 2 * 1514]


def test_the_shorthand():
    assert load_topology("star:8") == star(8)
    assert star(8).hosts[-1] == "h8"


def test_leaves_and_spines():
    topology = load_topology("leaf-spine:3x2x1")
    assert topology == leaf_spine(3, 2, 1)
    links = " ".join(map(str, topology.all_links()))
    assert links == "h1-l1 h2-l2 l1-s1 l1-s2 l1-s3 l2-s1 l2-s2 l2-s3"
    assert load_topology(str(SHIPPED / "leaf-spine.yaml")).bridges == ("b1", "b2")


@pytest.mark.parametrize("size", ["", "2x2", "0x2x2", "2x2x33", "9x32x1", "axbxc", "2x2x2x2"])
def test_wrong_leaves_and_spines(size):
    with pytest.raises(TestbedError, match="leaf-spine:SxLxH"):
        load_topology(f"leaf-spine:{size}")


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ("l1-s1 l2-s1 l1-b1 b1-b2 b2-s2 l1-l2", "l1 and l2 are joined, but"),
        ("l1-s1 l2-s1 l1-b1 b1-b2 b2-s2 s1-s2", "s1 and s2 are joined, but"),
        ("l1-s1 l2-s1 l1-b1 b1-b2 b2-s2 l1-s2", "l1 and s2 are joined 2 times"),
        ("l1-s1 l2-s1 l1-b1 b1-b2 b2-s2 b2-b1", "b1-b2 closes a loop"),
        ("l1-b1 l2-b1 b1-b2 b2-s1 b2-s2", "one leaf to spines, or one spine to leaves"),
        ("l1-b1 l2-b1 b1-b2 b2-s1", "no link joins s2 to another switch"),
        ("l1-s1 l2-s1 l1-b1 b1-s2", "a bridge must lead to at least two"),
        ("l1-s1 l2-s2 h3-b1 b1-b2 b1-l1 b2-l2", "h3 must reach one port of one switch, not 2"),
    ],
)
def test_what_is_no_fabric_is_refused(load, links, message):
    pairs = (f"{{between: [{pair.replace('-', ', ')}]}}" for pair in ("h2-l2", *links.split()))
    text = f"hosts: 3\nswitches: [l1, l2, s1, s2]\nbridges: [b1, b2]\nlinks: [{', '.join(pairs)}]"
    with pytest.raises(TestbedError, match=message):
        load(text)


@pytest.mark.parametrize("text", ["star:0", "star:65", "star:", "star:two", "ring:4"])
def test_a_wrong_shorthand(text):
    with pytest.raises(TestbedError, match="star:N"):
        load_topology(text)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"---\n{TEXT}links:\n...\n",
        'Hosts: [H1, h2]\nLINK: {Rate: "0.2 Gbit", delay: 2000us, loss: 0.01}\n',
        '{"hosts": 2, "link": {"rate": "200mbit", "delay": "2ms", "loss": 1e-2}}',
        "hosts: 2\nlink:\n  <<: {rate: 200mbit, delay: 9ms}\n  delay: 2ms\n  loss: 1%\n",
    ],
)
def test_ways_to_write_one_topology(load, content):
    assert load(content) == star(2, rate=200e6, delay=0.002, loss=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hosts: 2\nlink:\n  rat: 1mbit\n", ":3: link.rat: unknown key; did you mean rate"),
        ("hosts: 2\nlink:\n  loss: 150%\n", ":3: link.loss"),
        ("hosts: 2\nlink:\n  mtu: 100\n", ":3: link.mtu: 100 is not from 576 to 9000"),
        ("hosts: 2\nlink:\n  delay: 5\n", ":3: link.delay: '5' is not a time"),
        ("hosts: 2\nlink:\n  rate: -1mbit\n", ":3: link.rate"),
        ("hosts: 2\nlink:\n\tloss: 0\n", ":3: .*indent with spaces"),
        ("hosts: 2\nhosts: 3\n", ":2: hosts: this key is given twice"),
        ("\nhosts: 0\n", ":2: hosts: a testbed has 1 to 64 hosts"),
        ("hosts:\n- a\n- a\n", ":3: hosts: two nodes are named a"),
        ("hosts:\n- a\n- b;c\n", ":3: hosts: 'b;c' is not a name"),
        ("hosts: [exit]\n", ":1: hosts: 'exit' is a command"),
        ("hosts: 2\nlinks:\n- between: [h1, s1]\n- between: [h3, s1]\n", ":4: .*named h3"),
        ("hosts: 2\nlinks:\n- between: [h1, h2]\n", ":3: .*joins a host and a switch"),
        ("hosts: 2\njobs:\n  a:\n    hosts: [h5]\n", ":4: .*no host is named h5"),
        ("hosts: 2\njobs:\n  a: {hosts: h1, start: 1s}\n", ":3: .*needs a `command`"),
        ("hosts: 2\njobs:\n  a: {hosts: h1, start: 1s, command: a'b}\n", ":3: .*no closing quot"),
        ("hosts: 2\nlink:\n  queue: 1MB\n", ":3: link.queue: only a link with a rate"),
        ("hosts: 2\nlinks:\n- between: [h1, s1]\n  queue: 1MB\n", ":4: .*with a rate"),
        ("link: {}\n", ":1: hosts: missing"),
        ("hosts: 2\n---\nhosts: 3\n", ":3: a second document"),
        ("hosts: !include other.yaml\n", ":1: the tag !include"),
        ("hosts: &a [*a]\n", ":1: aliases nest"),
        ("# nothing\n", ": the file is empty"),
        ("\0\1\2", ": not text in UTF-8 or UTF-16"),
    ],
)
def test_a_mistake_is_refused_with_its_line(load, text, message):
    with pytest.raises(TestbedError, match=f"my net.yaml{message}"):
        load(text)
