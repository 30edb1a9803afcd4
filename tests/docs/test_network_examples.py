"""The manual's Python that needs network namespaces."""

from socket import AF_INET, SOCK_DGRAM

from docs.pages import example, run
from support.namespaces import star


def renamed(centre, *names):
    """Gives the star's interfaces the names that a page uses."""
    for number, name in enumerate(names, 1):
        centre.ip(f"link set p{number} down", f"link set p{number} name {name} up")


def test_the_embedded_switch_on_veth_ports():
    with star() as (centre, _):
        renamed(centre, "s1-eth1", "s1-eth2")
        with centre.entered():
            ((address,),) = run(example("softswitch/README.md", "VethPorts("))["printed"]
    assert address.startswith("127.0.0.1:")


def test_a_wire():
    """A datagram across the wire stands in for the page's ellipsis."""
    with star() as (centre, hosts):
        renamed(centre, "host-side", "switch-side")
        sender, receiver = (host.socket(AF_INET, SOCK_DGRAM) for host in hosts.values())
        receiver.bind(("10.0.0.2", 9000))

        def cross():
            for _ in range(5):
                sender.sendto(b"words", receiver.getsockname())
            return receiver.recv(99)

        code = example("softswitch/README.md", "with Wire(").replace("...", "got = cross()")
        with centre.entered():
            assert run(code, cross=cross)["got"] == b"words"


def test_a_testbed(mininet, tmp_path, monkeypatch):
    """Its train.py only says who it is, since eight ranks take long to import NumPy."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("import os; print(os.environ['RANK'])")
    names = run(example("docs/testbed.md", "Testbed("))
    assert [output.strip() for output in names["outputs"]] == [*"01234567"]
    assert " 1 received" in names["printed"][0][0]
