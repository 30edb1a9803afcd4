"""Topology files, as people write them and as they get them wrong."""

from pathlib import Path

import pytest

from netsum_testbed import LinkSettings, TestbedError, load_topology, star

SHIPPED = Path(__file__).parents[2] / "topologies"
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


def test_the_shorthand():
    assert load_topology("star:8") == star(8)
    assert star(8).hosts[-1] == "h8"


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
        TEXT.encode("cp1252"),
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
        ("hosts: 2\nlink:\n  queue: 1MB\n", ":3: link.queue: only a link with a rate"),
        ("hosts: 2\nlinks:\n- between: [h1, s1]\n  queue: 1MB\n", ":4: .*with a rate"),
        ("link: {}\n", ":1: hosts: missing"),
        ("hosts: 2\n---\nhosts: 3\n", ":3: a second document"),
        ("hosts: !include other.yaml\n", ":1: the tag !include"),
        ("hosts: &a [*a]\n", ":1: aliases nest"),
        ("# nothing\n", ": the file is empty"),
        ("\0\1\2", ": not a text file"),
    ],
)
def test_a_mistake_is_refused_with_its_line(load, text, message):
    with pytest.raises(TestbedError, match=f"my net.yaml{message}"):
        load(text)
