"""The served controller's connections to its switches."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from netsum_controller.errors import InvalidError, SwitchError
from netsum_controller.switches.fabric import Fabric
from netsum_controller.switches.p4client import P4RuntimeSwitch
from netsum_controller.switches.pipeline import Pipeline
from netsum_controller.threads import detached

_RECONNECT_SECONDS = 0.1
SILENCE_SECONDS = 0.75
"""Among several switches, how long one may be silent, and hold up work, while the others answer."""
_THREAD = "netsum-connection"
_log = logging.getLogger(__name__)


def common_pipeline(fabric: Fabric) -> Pipeline:
    first, *others = map(Pipeline.load, dict.fromkeys(each.p4info for each in fabric.switches))
    if any(other.info != first.info for other in others):
        raise InvalidError("all switches of a fabric run the same build, and their P4Infos differ")
    return first


class Connections:
    """A P4Runtime connection to each switch.

    Each switch connects on a thread of its own, so a silent one holds up nothing else.
    """

    def __init__(self, fabric: Fabric, pipeline: Pipeline) -> None:
        silence = SILENCE_SECONDS if len(fabric.switches) > 1 else None
        self.switches: dict[str, P4RuntimeSwitch] = {}
        try:
            for config in fabric.switches:
                self.switches[config.name] = P4RuntimeSwitch(config, pipeline, silence)
        except InvalidError:
            self.close()
            raise
        for switch in self.switches.values():
            switch.peers = [other for other in self.switches.values() if other is not switch]

    def connect(self, on_packet: Callable[[bytes], None]) -> None:
        """Connects to every switch. One that is out of reach says why when it is first used."""
        for switch in self.switches.values():
            switch.on_packet = on_packet
        for call in [detached(switch.connect, _THREAD) for switch in self.switches.values()]:
            with suppress(SwitchError):
                call.result()

    async def keep(
        self,
        name: str,
        resync: Callable[[str], Awaitable[None]],
        report: Callable[[bool], Awaitable[None]],
    ) -> NoReturn:
        """Reconnects to a switch whenever it is lost, and reports whether any is connected."""
        switch = self.switches[name]

        async def reconnect() -> None:
            await asyncio.wrap_future(detached(switch.connect, _THREAD))
            await resync(name)

        async def attempt(work: Awaitable[None]) -> None:
            try:
                with suppress(SwitchError):
                    await work
            except Exception:
                _log.exception("reconnecting failed")
            await report(self._any_connected())

        while True:
            await asyncio.wrap_future(detached(switch.wait_until_lost, _THREAD))
            await attempt(resync(name))  # It fails, and so the core learns of the loss.
            while not switch.connected:
                await asyncio.sleep(_RECONNECT_SECONDS)
                await attempt(reconnect())

    def close(self) -> None:
        for call in [detached(switch.close, _THREAD) for switch in self.switches.values()]:
            call.result()

    def _any_connected(self) -> bool:
        return any(switch.connected for switch in self.switches.values())
