"""What a tenant sees of the controller: its own team, and no other team's names."""

import re

from netsum_controller.core import Core
from netsum_controller.server.access.rights import Rights
from netsum_protocol.v1 import controller_pb2 as pb

STRANGER = "a job of another team"


def status(core: Core, rights: Rights, now: float) -> pb.Status:
    whole = core.status(now)
    return whole if rights.sees_all else _narrowed(whole, core, rights)


def update(core: Core, rights: Rights, after_event: int, now: float) -> pb.Update:
    whole = core.update(after_event, now)
    if rights.sees_all:
        return whole
    events = (event for event in whole.events if rights.team and event.team == rights.team)
    return pb.Update(
        time=whole.time,
        status=_narrowed(whole.status, core, rights),
        events=[event for event in events if not event.job or rights.covers(event.job)],
    )


def job_detail(core: Core, rights: Rights, name: str, now: float) -> pb.JobDetail:
    if rights.sees_all:
        return core.job_detail(name, now)
    detail, names = core.job_detail(name, now, rights.team), core.names_of(rights.team)
    detail.ClearField("switches")  # A spare's name and load are the operator's to see.
    _hide_rival(detail.job.verdict, names)
    strangers = [detail.preempted_by.pop(each) for each in detail.preempted_by.keys() - names]
    if strangers:
        detail.preempted_by[STRANGER] = min(sum(strangers), (1 << 64) - 1)
    # Another team may have had the name since.
    events = [event for event in detail.events if event.team in ("", rights.team)]
    detail.ClearField("events")
    detail.events.extend(events)
    return detail


def _narrowed(whole: pb.Status, core: Core, rights: Rights) -> pb.Status:
    names = core.names_of(rights.team)
    own = pb.Status(
        policy=whole.policy,
        parameters=whole.parameters,
        slots=whole.slots,
        words=whole.words,
        jobs=[job for job in whole.jobs if rights.owns(job.name, job.team)],
        recent=[job for job in whole.recent if rights.owns(job.name, job.team)],
        waiting=[each for each in whole.waiting if each.job in names and rights.covers(each.job)],
        teams=[team for team in whole.teams if team.name == rights.team],
        stored_settings=[each for each in whole.stored_settings if rights.covers(each.job)],
    )
    for job in (*own.jobs, *own.recent):
        _hide_rival(job.verdict, names)
    return own


def _hide_rival(verdict: pb.Verdict, names: set[str]) -> None:
    if verdict.rival and verdict.rival not in names:
        text = re.sub(f"([Jj]ob )?{re.escape(repr(verdict.rival))}", STRANGER, verdict.text)
        verdict.text = "A" + text[1:] if text.startswith(STRANGER) else text
        verdict.rival = ""
