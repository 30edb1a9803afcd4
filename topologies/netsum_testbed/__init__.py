"""Mininet testbeds. A Topology says what to build, a Plan how to run it, and a Testbed runs it."""

from netsum_testbed.errors import TestbedError
from netsum_testbed.hosts import Host
from netsum_testbed.plan import Plan, SwitchKind, default_switch
from netsum_testbed.testbed import Testbed
from netsum_testbed.topology import Link, LinkSettings, Topology, leaf_spine, load_topology, star
from netsum_testbed.traffic import Traffic

__all__ = [
    "Host",
    "Link",
    "LinkSettings",
    "Plan",
    "SwitchKind",
    "Testbed",
    "TestbedError",
    "Topology",
    "Traffic",
    "default_switch",
    "leaf_spine",
    "load_topology",
    "star",
]
