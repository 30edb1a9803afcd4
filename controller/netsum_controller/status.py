"""The controller's state as the API's messages."""

from netsum_controller.placement import fitted_window
from netsum_controller.policies import Policy, Share
from netsum_controller.state import Group, Job, Member
from netsum_protocol.v1 import controller_pb2 as pb


def membership(group: Group, member: Member, lease_seconds: float) -> pb.Membership:
    return pb.Membership(
        lease=member.lease,
        lease_seconds=lease_seconds,
        group=group.id,
        epoch=group.epoch,
        first_seq=group.first_seq,
        ring=group.ring,
        window=group.window,
    )


def job(state: Job, now: float) -> pb.Job:
    return pb.Job(
        name=state.name,
        launch=state.launch,
        world_size=state.world_size,
        groups=len(state.groups),
        slots=state.share.slots,
        priority=state.share.priority,
        window=max((group.window for group in state.groups.values()), default=0),
        switch_chunks=state.usage.switch_chunks,
        reducer_chunks=state.usage.reducer_chunks,
        preempted=state.usage.preempted,
        retransmits=state.usage.retransmits,
        seconds=(now if state.finished is None else state.finished) - state.started,
        failure=state.failure,
    )


def share(state: Job, planned: Share) -> pb.Share:
    return pb.Share(
        job=state.name,
        slots=planned.slots,
        priority=planned.priority,
        window=max(fitted_window(group, planned) for group in state.groups.values()),
    )


def policy(current: Policy) -> pb.Policy:
    return pb.Policy(name=current.name, parameters={key: str(value) for key, value in current})


def policy_info(kind: type[Policy]) -> pb.PolicyInfo:
    parameters = [
        pb.Parameter(
            name=name,
            type=getattr(field.annotation, "__name__", str(field.annotation)),
            default="" if field.is_required() else str(field.default),
            description=field.description or "",
        )
        for name, field in kind.model_fields.items()
    ]
    return pb.PolicyInfo(name=kind.name, description=kind.summary(), parameters=parameters)
