"""A rank's view of its job: what the ranks agreed on, and what carries their groups."""

import contextlib
import logging
from typing import TYPE_CHECKING, Any

import torch.distributed as dist

from netsum import errors, settings
from netsum.control import launcher
from netsum.group import Group
from netsum.joining import join
from netsum.settings import Identity
from netsum.torch.bootstrap.agreement import Agreement
from netsum.torch.bootstrap.private_fabric import PrivateFabric
from netsum.torch.bootstrap.rendezvous import call_seconds, rendezvous
from netsum.torch.bootstrap.routes import LOOPBACK
from netsum.torch.carriers.gloo import Network

if TYPE_CHECKING:
    from netsum.torch.bootstrap.provisioning import Access
    from netsum.torch.bootstrap.sub_groups import SubGroups
    from netsum_protocol.channel import Credentials

_JOIN_SECONDS = 60.0
"""The longest that ranks who have just met try to join their private fabric."""
_log = logging.getLogger("netsum")


class Job:
    """The group that holds the rendezvous makes this, and its sub-groups share it."""

    _warned = False

    def __init__(self, options: Any, *, whole: bool) -> None:
        """whole says that the group is PyTorch's default one."""
        rank, size = options.group_rank, options.group_size
        self._agreement = Agreement(options.store, rank, size, options.timeout)
        self._world = None if whole else dist.distributed_c10d._get_default_store()
        self._fabric: PrivateFabric | None = None
        self._access: Access | None = None
        self._sub_groups: SubGroups | None = None
        self._over_gloo = False
        self._prepared = contextlib.ExitStack()
        likely = launcher.spans_machines(size) or settings.wants_switch(controller="")
        if rank == 0 and likely and not settings.variable("NETSUM_CONTROLLER"):
            self._fabric = PrivateFabric()  # It loads while the other ranks arrive.
        try:
            self.config = rendezvous(self._agreement, options.store, self._world)
            if self.config.needs_private_fabric:
                self._provision()
            else:
                self.release()
        except BaseException:
            self.release()
            raise
        self.network = Network(self.config.address)

    def release(self) -> None:
        """Lets the private fabric end, if there is one, once every rank has left it."""
        self._prepared.close()
        if self._sub_groups:
            self._sub_groups.close()
        if self._fabric:
            self._fabric.release()

    def join_first(self, who: Identity, options: Any) -> Group | None:
        """Joins the fabric as the group that held the rendezvous. None means Gloo, on all ranks."""
        if not self._access:
            return None if self._over_gloo else self._join(who, call_seconds(options.timeout))
        with self._prepared:
            group, trouble = self._try(who, options)
        if not group:
            self._give_up(trouble)
        return group

    def sub_groups(self, who: Identity) -> "SubGroups | None":
        """What makes the sub-groups that need a switch. None means Gloo, on all ranks."""
        if not (self._sub_groups or self._over_gloo):
            from netsum.torch.bootstrap.sub_groups import SubGroups

            self._sub_groups = SubGroups(who, *self._controller)
        return self._sub_groups

    @property
    def _controller(self) -> "tuple[str, Credentials | None]":
        access = self._access
        return (access.controller, access.credentials) if access else (self.config.controller, None)

    def _provision(self) -> None:
        """The fabric, each other host's switch and the ranks all load their code at once."""
        rank = self._agreement.rank
        if rank == 0:
            self._fabric = self._fabric or PrivateFabric()
        elif self.config.leads(rank) and self.config.address != LOOPBACK and settings.lend():
            from netsum.control.lending.client import prepared

            self._prepared.enter_context(prepared())
        from netsum.torch.bootstrap import provisioning  # A job on one host never loads gRPC.

        try:
            self._access = provisioning.provision(self._agreement, self.config, self._fabric)
        except provisioning.NoFabricError as error:
            self._give_up(str(error))

    def _join(self, who: Identity, seconds: float) -> Group:
        controller, credentials = self._controller
        return join(
            who.job,
            who.rank,
            who.world_size,
            controller,
            credentials=credentials,
            timeout=seconds,
            group=who.group,
            launch=who.launch,
        )

    def _try(self, who: Identity, options: Any) -> tuple[Group | None, str]:
        """The group if every rank has joined it, and otherwise why one has not."""
        group, timeout = None, call_seconds(options.timeout)
        try:
            # Half of the time is left for a rank that failed at once to hear from the others.
            group, trouble = self._join(who, min(_JOIN_SECONDS, timeout / 2)), ""
            group.timeout = timeout
        except errors.ControllerError:  # Its advice is for a controller that someone runs.
            trouble = f"{self.config.address} cannot reach the private fabric, which may have ended"
        except errors.Error as error:
            trouble = str(error)
        try:
            trouble = self._agreement.first_trouble("joined", trouble)
        except BaseException:
            trouble = "interrupted"
            raise
        finally:
            if group and trouble:
                group.close(warn=False)
        return None if trouble else group, trouble

    def _give_up(self, trouble: str) -> None:
        self._access, self._over_gloo = None, True
        self.release()
        # Under another backend's default group, each netsum group comes here.
        if self._agreement.rank == 0 and not (
            self._world and self._world.add("netsum/gloo", 1) > 1
        ):
            self.warn("this job", trouble)

    @classmethod
    def warn(cls, what: str, trouble: str) -> None:
        if not cls._warned:
            cls._warned = True
            _log.warning("netsum: %s runs over Gloo: %s", what, trouble)
