import os
import socket
import time

import pytest
from support.lan import inside, lan


def udp(host, ip=None):
    with inside(host):
        opened = socket.socket(type=socket.SOCK_DGRAM)
    opened.bind((ip or host.ip, 0))
    opened.settimeout(5)
    return opened


def arrives(sender, receiver, text=b"hello"):
    sender.sendto(text, receiver.getsockname())
    return receiver.recv(2000) == text


def test_a_cut_link_drops_in_silence_and_spares_the_second_network():
    with lan(2, networks=2) as net:
        one, other = net.hosts
        with (
            udp(one) as a,
            udp(other) as b,
            udp(one, "10.0.1.1") as c,
            udp(other, "10.0.1.2") as d,
        ):
            assert arrives(a, b)
            net.cut(other)
            a.sendto(b"lost", b.getsockname())
            assert arrives(c, d)
            net.mend(other)
            assert arrives(a, b, b"again")
    assert not os.path.exists(one.namespace)


def test_a_link_begins_to_lose_frames_in_one_direction():
    with lan(2, delay="1ms") as net, udp(net.hosts[0]) as a, udp(net.hosts[1]) as b:
        assert arrives(a, b)
        net.set_loss(net.hosts[0], up=0, down=1)
        b.sendto(b"lost", a.getsockname())
        assert arrives(a, b)
        a.settimeout(0.05)
        with pytest.raises(TimeoutError):
            a.recv(2000)


@pytest.mark.parametrize("slow", [0, 1], ids=["up", "down"])
def test_a_rate_holds_in_both_directions(slow):
    with lan(2, rate="1gbit") as net, udp(net.hosts[0]) as a, udp(net.hosts[1]) as b:
        net.set_rate(net.hosts[slow], "4mbit")
        b.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        assert arrives(a, b)
        start = time.monotonic()
        for _ in range(90):
            a.sendto(bytes(1400), b.getsockname())
        for _ in range(90):
            b.recv(2000)
        assert time.monotonic() - start > (90 * 1400 - 80_000) / 500_000
