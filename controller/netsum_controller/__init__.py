"""Shares the switches' memory between jobs. controller/README.md is the guide."""

from netsum_controller.core import Core
from netsum_controller.errors import InvalidError, RefusedError, SwitchError
from netsum_controller.routing.probes import PROBE_SECONDS
from netsum_controller.server.controller import Controller
from netsum_controller.storage.store import Store
from netsum_controller.switches.fabric import Fabric, Port, SwitchConfig, Topology, Trunk, Wiring
from netsum_controller.switches.interface import Switch
from netsum_controller.switches.pipeline import Pipeline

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
