"""A rank of a pool."""

from ipaddress import IPv4Address

from netsum import native as engine
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_sim.callers import Caller
from netsum_sim.errors import SimulationError


class PoolCaller(Caller):
    """It takes its pool from the controller."""

    _pool = pb.Pool()

    def follow(self, limits: pb.RenewResponse) -> None:
        super().follow(limits)
        if (pool := limits.pool).version in (0, self._pool.version):
            return
        self._pool = pool
        switches = [(s.id, int(IPv4Address(s.host)), s.udp_port, s.share) for s in pool.switches]
        fields = pool.version, pool.stripe, len(switches), switches
        given = engine.ffi.new("ns_pool *", fields)
        if not engine.lib.ns_engine_set_pool(self._engine, given, self._clock.now):
            raise SimulationError(f"the engine refused the controller's pool: {fields}")

    def shares(self) -> dict[str, float]:
        """Each host's part of this rank's chunks."""
        names = {host.ip: host.name for host in self._network.hosts}
        total = sum(switch.share for switch in self._pool.switches)
        return {names[switch.host]: switch.share / total for switch in self._pool.switches}
