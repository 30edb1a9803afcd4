"""Multicast groups."""

from collections.abc import Iterator

from netsum_p4runtime import p4runtime
from netsum_softswitch.entities.values import DELETE, INSERT, Message, decode, invalid
from netsum_softswitch.errors import RequestError
from netsum_softswitch.native import Core

PORTS = 1 << 9
_IDS = 1 << 16


class MulticastGroups:
    """The replication engine's groups, as P4Runtime reads and writes them."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._groups: dict[int, bytes] = {}

    def write(self, kind: int, message: Message) -> None:
        group = _group(message)
        group_id = group.multicast_group_id
        if not 0 < group_id < _IDS:
            raise invalid(f"multicast group ids are 1 to {_IDS - 1}, not {group_id}")
        if kind == INSERT and group_id in self._groups:
            raise RequestError("ALREADY_EXISTS", f"multicast group {group_id} exists")
        if kind != INSERT and group_id not in self._groups:
            raise RequestError("NOT_FOUND", f"there is no multicast group {group_id}")
        replicas = [] if kind == DELETE else [_replica(each) for each in group.replicas]
        if len(set(replicas)) < len(replicas):
            raise invalid(f"multicast group {group_id} lists one port and instance twice")
        self._core.stage("SS_GROUP", [group_id, len(replicas), *replicas])
        if kind == DELETE:
            del self._groups[group_id]
        else:
            self._groups[group_id] = group.SerializeToString()

    def read(self, message: Message) -> Iterator[Message]:
        wanted = _group(message).multicast_group_id
        if wanted and wanted not in self._groups:
            raise RequestError("NOT_FOUND", f"there is no multicast group {wanted}")
        for group_id in [wanted] if wanted else self._groups:
            found = p4runtime.Entity()
            group = found.packet_replication_engine_entry.multicast_group_entry
            group.MergeFromString(self._groups[group_id])
            yield found


def _group(message: Message) -> Message:
    if message.HasField("clone_session_entry"):
        raise RequestError("UNIMPLEMENTED", "the embedded switch has no clone sessions")
    return message.multicast_group_entry


def _replica(replica: Message) -> int:
    port = decode(replica.port, 32, "a port") if replica.HasField("port") else replica.egress_port
    if port >= PORTS or replica.instance >= _IDS:
        raise invalid(f"a replica's port is below {PORTS}, and its instance below {_IDS}")
    return int(port | replica.instance << 32)
