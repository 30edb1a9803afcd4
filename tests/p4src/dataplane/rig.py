"""One switch with entries written by hand, and packets sent to it one at a time."""

import struct
from copy import deepcopy
from ipaddress import IPv4Address
from typing import NamedTuple

from support.simulated.switch import SWITCH_IP, WORKER_UDP_PORT, cable, shipped_build

from netsum_controller.switches.entries import MODE_PREEMPT, mac_number
from netsum_controller.switches.pipeline import MULTICAST, action, key, replicas
from netsum_p4runtime import p4runtime
from netsum_protocol import wire
from netsum_protocol.wire import Header, Kind
from netsum_softswitch import Device

EPOCH = 7
UPLINKS = (9, 10)
"""A leaf's ports to its two spines. Even lanes take the first."""
DOWNLINKS = (11, 12)
"""A spine's ports to racks 0 and 1."""
UDP_SPINES = (5, 6)
"""In a plane, the hosts of a leaf's two spines. Even lanes take the first."""
UDP_UPLINK = 0
"""The port by which that leaf reaches both. A rank uses it too."""
OWN_MAC = wire.switch_mac(2)
NEIGHBOURS = {port: wire.switch_mac(port) for port in (*UPLINKS, *DOWNLINKS)}

EVENTS = (
    "other claimed added preempting diverted summed split reduced repeated whole climbed descended"
)
DROPS = "none malformed foreign no_route absorbed spoiled nothing_held"
_FRAMING = struct.Struct("!6s6sH BBH4xBB2x4s4s HHH2x")


class Peer(NamedTuple):
    """What is at the far end of a port."""

    port: int
    mac: str
    ip: str
    udp_port: int

    @classmethod
    def at(cls, port):
        if port in NEIGHBOURS:
            return cls(port, NEIGHBOURS[port], SWITCH_IP, wire.UDP_PORT)
        return cls(port, cable(port, port).mac, cable(port, port).ip, WORKER_UDP_PORT)


class Sent(NamedTuple):
    """A netsum packet that left the switch."""

    to: Peer
    source_mac: str
    source_ip: str
    dscp: int
    header: Header
    words: list[int]

    @classmethod
    def parse(cls, port, frame):
        dst, src, _, _, tos, _, _, _, src_ip, dst_ip, _, udp_port, _ = _FRAMING.unpack_from(frame)
        body = frame[_FRAMING.size + wire.HEADER_BYTES :]
        return cls(
            Peer(port, dst.hex(":"), str(IPv4Address(dst_ip)), udp_port),
            src.hex(":"),
            str(IPv4Address(src_ip)),
            tos >> 2,
            Header.unpack(frame[_FRAMING.size :]),
            [word for (word,) in struct.iter_unpack("!I", body)],
        )


def frame(port, header, words=(), to=None, peer=None):
    """As the peer at that port would send it, or this one."""
    peer = peer or Peer.at(port if port != wire.CPU_PORT else 0)
    to = to or (OWN_MAC if port in NEIGHBOURS else wire.SWITCH_MAC)
    datagram = header.pack() + struct.pack(f"!{len(words)}I", *words)
    macs = [bytes.fromhex(mac.replace(":", "")) for mac in (to, peer.mac)]
    ips = [IPv4Address(ip).packed for ip in (peer.ip, SWITCH_IP)]
    ipv4 = (0x45, 0, wire.IP_UDP_BYTES + len(datagram), 64, 17, *ips)
    udp = (peer.udp_port, wire.UDP_PORT, 8 + len(datagram))
    return _FRAMING.pack(*macs, 0x0800, *ipv4, *udp) + datagram


class Rig:
    """Every group folds all its chunks onto slot 0, so any two of them collide."""

    def __init__(self, words=32, device_type=Device):
        build = shipped_build(words)
        self.words, self.pipeline = words, build.pipeline
        self.device = device_type(build.pipeline.info, build.program)
        self.ports, self.levels = {}, {}
        own = action("trunk", mac=mac_number(OWN_MAC))
        self.write({key("trunks", port=port): own for port in NEIGHBOURS})
        self.write({key("parents", port=port): action("from_parent") for port in UPLINKS})

    def write(self, entries):
        insert = p4runtime.Update.INSERT
        self.device.write([self.pipeline.update(insert, *entry) for entry in entries.items()])

    def group(
        self, group, ports, priority=10, mode=MODE_PREEMPT, rack=None, baseline=None, plane=False
    ):
        """With a rack, the switch is that rack's leaf. On DOWNLINKS, it is the group's spine.

        In a plane it is a leaf of UDP_SPINES, or with no rack the spine of the hosts on its ports.
        """
        self.ports[group] = ports
        over_leaves = plane and rack is None
        self.levels[group] = int(over_leaves or ports[0] in DOWNLINKS)
        name, full = {"group": group, "epoch": EPOCH}, (1 << len(ports)) - 1
        page = {"tracker_page": group, "first_slot": 0, "slot_mask": 0, "layer_cap": 0}
        entries = {
            key(MULTICAST, id=group): replicas([(p, 256 + r) for r, p in enumerate(ports)]),
            key("routes", **name, target=255): action("to_group", multicast_group=group),
            key("pages", group=group): action("map_page", mode=mode, priority=priority, **page),
        }
        for rank, (port, mac, ip, udp_port) in enumerate(map(Peer.at, ports)):
            socket = {"ip": int(IPv4Address(ip)), "udp_port": udp_port}
            admit = action("admit_leaf" if over_leaves else "admit", rank_bit=1 << rank, full=full)
            address = action(
                "leaf_address" if over_leaves else "address", mac=mac_number(mac), **socket
            )
            entries[key("members", **name, **socket, rank=rank, port=port)] = admit
            entries[key("routes", **name, target=rank)] = action("to_rank", port=port)
            entries[key("addresses", group=group, rank=rank)] = address
        for lane in range(wire.LANES if rack is not None else 0):
            spine = Peer.at((UDP_SPINES if plane else UPLINKS)[lane % 2])
            place = {"rack": rack, "delegate": lane % len(ports)}
            socket = {"ip": int(IPv4Address(spine.ip)), "udp_port": spine.udp_port}
            entries[key("lanes", group=group, lane=lane)] = (
                action("udp_lane", port=UDP_UPLINK, **socket, **place)
                if plane
                else action("lane", port=spine.port, mac=mac_number(spine.mac), **place)
            )
        if baseline is not None:
            modes = {"untracked": 0, "through_reducer": 0, "contest": 0} | baseline
            entries[key("baselines", group=group)] = action("baseline", **modes)
        self.write(entries)

    def queues(self, priorities):
        """By layer."""
        self.write(
            {key("queues", layer=n): action("queue", priority=p) for n, p in priorities.items()}
        )

    def shed(self, traffic_class, depth, change=p4runtime.Update.INSERT):
        """From that depth up."""
        row = key("shedding", **{"class": traffic_class})
        update = deepcopy(self.pipeline.update(change, row, action("shed")))
        update.entity.table_entry.priority = 1
        depths = update.entity.table_entry.match.add(field_id=2).range
        depths.low, depths.high = depth.to_bytes(3, "big"), (2**19 - 2).to_bytes(3, "big")
        self.device.write([update])

    def data(self, *ranks):
        """The sum of those ranks' words."""
        return [sum((r + 1) * 0x4000_0001 + i for r in ranks) % 2**32 for i in range(self.words)]

    def inject(self, port, words=(), to=None, peer=None, **fields):
        header = Header(**{"epoch": EPOCH} | fields)
        sent = self.device.process(port, frame(port, header, words, to, peer))
        return [Sent.parse(*each) for each in sent]

    def send(self, group, rank, kind, words=(), **fields):
        port = self.ports[group][rank]
        fields = {"level": self.levels[group]} | fields
        return self.inject(port, words, kind=kind, group=group, source=rank, **fields)

    def contribute(self, group, rank, seq, **fields):
        fields = {"seq": seq, "bitmap": 1 << rank, "check": 100 + rank} | fields
        return self.send(group, rank, Kind.CONTRIBUTION, self.data(rank), **fields)

    def count(self, counter, index):
        cell = {"counter_id": self.pipeline.counter_id(counter), "index": {"index": index}}
        (found,) = self.device.read([p4runtime.Entity(counter_entry=cell)])
        return found.counter_entry.data.packet_count

    def events(self, group, name):
        first = group * self.pipeline.events_per_group
        return self.count("events", first + EVENTS.split().index(name))

    def drops(self, name):
        return self.count("drops", DROPS.split().index(name))

    def slot_is_taken(self):
        """The counters and the registers must agree, and a free slot must be all zeros."""
        taken = self.count("occupancy", 1) - self.count("occupancy", 2)
        word = max(register.preamble.alias for register in self.pipeline.info.registers)
        tag, bitmap, *sums = (
            self.device.registers(name)[0]
            for name in ("tag_priority", "slot_bitmap", "slot_check", word)
        )
        assert taken == bool(tag) == bool(bitmap) and (taken or not any(sums))
        return bool(taken)
