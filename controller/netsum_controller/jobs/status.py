"""The controller's state as the API's messages."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Literal, get_args, get_origin

from netsum_controller.policies import Policy, Range, Settings, Share
from netsum_controller.pool.striping import Listing
from netsum_controller.routing.network import Network
from netsum_controller.slots.placement import covered, fitted_window
from netsum_controller.state import Event, Group, JobState, Member, State, Team
from netsum_protocol.v1 import controller_pb2 as pb


def memberships(
    state: JobState, group: Group, listing: Listing | None, lease_seconds: float
) -> list[pb.Membership]:
    """The answer to each rank's join, by rank."""
    racks = group.racks
    endpoints = [
        pb.Endpoint(
            host=m.host, udp_port=m.udp_port, switch=m.switch, port=m.port, max_window=m.max_window
        )
        for m in group.members
    ]
    return [
        pb.Membership(
            lease=member.lease,
            lease_seconds=lease_seconds,
            group=group.id,
            epoch=group.epoch,
            first_seq=group.first_seq,
            ring=group.ring,
            window=group.window,
            reminder_seconds=state.share.reminder,
            racks=racks,
            servers=group.servers,
            endpoints=endpoints,
            pool=listing.for_rank(member.rank) if listing else None,
            key=group.key,
            job_number=state.number,
        )
        for member in group.members
    ]


def trunks(network: Network) -> list[pb.TrunkState]:
    routing = network.routing
    return [pb.TrunkState(**link._asdict(), up=routing.works(link)) for link in routing.links]


def limits(
    state: JobState, group: Group, member: Member, listing: Listing | None, ended: Iterable[int]
) -> pb.RenewResponse:
    return pb.RenewResponse(
        window=group.window,
        reminder_seconds=state.share.reminder,
        ended=sorted(ended),
        pool=listing.for_rank(member.rank) if listing else None,
    )


def job(state: JobState, now: float) -> pb.Job:
    return pb.Job(
        name=state.name,
        launch=state.launch,
        world_size=state.world_size,
        groups=len(state.groups),
        slots=state.share.slots - state.share.borrowed,
        borrowed=state.share.borrowed,
        priority=state.share.priority,
        window=max((group.window for group in state.groups.values()), default=0),
        switch_chunks=state.usage.switch_chunks,
        reducer_chunks=state.usage.reducer_chunks,
        preempted=state.usage.preempted,
        retransmits=state.usage.retransmits,
        seconds=max(0.0, (now if state.finished is None else state.finished) - state.started),
        failure=state.failure,
        settings=settings(state.settings),
        evicted=state.evicted,
        ranges=map(_slot_range, state.share.ranges),
        straggler=state.verdict.rank if state.verdict.cause == "slow_rank" else None,
        mapped=[_slot_range(block) for group in state.groups.values() for block in group.blocks],
        team=state.team,
        started=state.started,
        ended=state.finished,
        verdict=pb.Verdict(**vars(state.verdict)),
    )


def teams(state: State) -> list[pb.Team]:
    """The teams that have a running job or a setting."""
    running: dict[str, list[JobState]] = {name: [] for name in state.teams}
    for each in state.jobs.values():
        if each.team:
            running.setdefault(each.team, []).append(each)
    return [
        pb.Team(
            name=name,
            settings=team_settings(state.teams.get(name, Team())),
            jobs=len(jobs),
            groups=sum(len(each.groups) for each in jobs),
            slots=covered(p for each in jobs for p in each.share.ranges if not p.borrowed),
        )
        for name, jobs in sorted(running.items())
    ]


def team_settings(given: Team) -> pb.TeamSettings:
    return pb.TeamSettings(**vars(given))


def stored_settings(state: State) -> list[pb.StoredSettings]:
    stored = sorted(state.settings.items())
    return [pb.StoredSettings(job=name, settings=settings(given)) for name, given in stored]


def job_detail(state: JobState, events: list[Event], now: float) -> pb.JobDetail:
    ranks = [
        pb.Rank(
            group=rank.group,
            rank=rank.rank,
            host=rank.host,
            retransmits=rank.retransmits,
            waited_for_seconds=rank.waited_for,
            left=rank.left,
        )
        for rank in sorted(state.ranks.values(), key=lambda rank: (rank.group, rank.rank))
    ]
    return pb.JobDetail(
        job=job(state, now),
        running=state.finished is None,
        hints=pb.Hints(**asdict(state.effective_hints)),
        ranks=ranks,
        preempted_by=state.preempted_by,
        events=[event(e) for e in events if e.job == state.name and e.time >= state.started],
    )


def event(entry: Event) -> pb.Event:
    return pb.Event(**vars(entry))


def settings(given: Settings) -> pb.Settings:
    return pb.Settings(**vars(given))


def _slot_range(part: Range) -> pb.SlotRange:
    return pb.SlotRange(
        first_slot=part.first_slot, slots=part.slots, priority=part.priority, borrowed=part.borrowed
    )


def share(state: JobState, planned: Share) -> pb.Share:
    return pb.Share(
        job=state.name,
        slots=planned.slots - planned.borrowed,
        priority=planned.priority,
        window=max(fitted_window(group, planned) for group in state.groups.values()),
    )


def policy(current: Policy) -> pb.Policy:
    return pb.Policy(name=current.name, parameters={key: str(value) for key, value in current})


def _type_name(annotation: object) -> str:
    if get_origin(annotation) is Literal:
        annotation = type(get_args(annotation)[0])
    return getattr(annotation, "__name__", str(annotation))


def policy_info(kind: type[Policy]) -> pb.PolicyInfo:
    parameters = [
        pb.Parameter(
            name=name,
            type=_type_name(field.annotation),
            default="" if field.is_required() else str(field.default),
            description=field.description or "",
        )
        for name, field in kind.model_fields.items()
    ]
    return pb.PolicyInfo(name=kind.name, description=kind.summary(), parameters=parameters)
