"""Shares the switches' memory between jobs. docs/controller.md is the guide."""

from netsum_controller.core import Core
from netsum_controller.errors import InvalidError, RefusedError, SwitchError
from netsum_controller.fabric import Fabric, Port, SwitchConfig, Topology, Trunk, Wiring
from netsum_controller.pipeline import Pipeline
from netsum_controller.probes import PROBE_SECONDS
from netsum_controller.server import Controller
from netsum_controller.store import Store
from netsum_controller.switch import Switch

__all__ = [
    "PROBE_SECONDS",
    "Controller",
    "Core",
    "Fabric",
    "InvalidError",
    "Pipeline",
    "Port",
    "RefusedError",
    "Store",
    "Switch",
    "SwitchConfig",
    "SwitchError",
    "Topology",
    "Trunk",
    "Wiring",
]
