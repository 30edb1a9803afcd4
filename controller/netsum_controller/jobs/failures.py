"""Finds a job's root cause among the accounts of its failure, in whatever order they come."""

from netsum_controller.state import Failure, Group, JobState, Member, Verdict
from netsum_protocol.launches import MAX_NAME
from netsum_protocol.v1 import controller_pb2 as pb

EXPIRED = "its lease ran out"
_MAX_DETAIL = 1000
_MAX_WITNESSES = 16
_STANDING = {
    "ended": 0,  # The controller ended the job.
    "raised": 0,  # A rank's own exception.
    "failed": 1,  # A call failed, through no other rank.
    "blamed": 2,  # A rank lost a peer, or waited for it in vain.
    "exited": 3,  # Launchers stop the survivors too, and so this and the next prove less.
    "expired": 4,
    "followed": 5,  # A call failed, and its rank cannot say because of whom.
}
"""The kinds of account. The least is the nearest to the root cause."""
_CAUSES = {
    pb.Failure.PEER_LOST: ("followed", "it lost a peer"),
    pb.Failure.DEADLINE: ("followed", "a call timed out"),
    pb.Failure.CORRUPTION: ("failed", "chunks keep failing their check"),
    pb.Failure.INTERRUPTED: ("failed", "a call was interrupted"),
    pb.Failure.RAISED: ("raised", "it raised an exception"),
    pb.Failure.EXITED: ("exited", "exited with an error"),
}
"""The kind for each cause, and the words for a report that has no detail."""


def in_words(report: pb.Failure) -> str:
    """What the rank itself says, without its group."""
    colon = "" if report.cause == pb.Failure.EXITED else ":"
    return f"rank {report.rank}{colon} {_detail(report)}"


def prefix(group: str) -> str:
    return f"group {group[:MAX_NAME]!r}, " if group else ""


def reported(report: pb.Failure) -> Failure:
    """A rank's report as an account, which begins with the rank that failed first."""
    kind, rank, text = _meaning(report)[0], report.rank, in_words(report)
    witness = report.rank if kind == "followed" else None
    if kind == "followed" and report.HasField("blamed"):
        kind, rank = "blamed", report.blamed
        # The error for a lost peer begins with that peer.
        lost = report.cause == pb.Failure.PEER_LOST
        text = _detail(report) if lost else f"rank {rank} came too late for {text}"
    return Failure(
        kind, prefix(report.group) + text, rank, report.group[:MAX_NAME], witness=witness
    )


def expired(group: Group, member: Member, of_hosts: bool) -> Failure:
    """The controller does not know which ranks a member of a group of hosts stands for."""
    text = f"{prefix(group.name)}rank {member.rank}: {EXPIRED}"
    if of_hosts:
        return Failure("expired", f"the first rank on {member.host}: {EXPIRED}", host=member.host)
    return Failure("expired", text, member.rank, group.name, member.host)


def add(job: JobState, account: Failure) -> None:
    """Fails the job, or corrects why it failed."""
    witnesses = [known.witness for known in job.failures if known.kind == account.kind]
    if account.witness not in witnesses and len(witnesses) < _MAX_WITNESSES:
        job.failures = [*job.failures, account]
        _conclude(job)


def only_expired(job: JobState) -> bool:
    return [account.kind for account in job.failures] == ["expired"]


def forgive(job: JobState) -> None:
    """A lease that is regained was no failure."""
    if any(account.kind == "expired" for account in job.failures):
        job.failures = [account for account in job.failures if account.kind != "expired"]
        _conclude(job)


def migrate(job: JobState) -> None:
    """Gives an account to a job whose failure was stored as text alone."""
    if job.failure and not job.failures:
        add(job, Failure("expired" if job.failure.endswith(EXPIRED) else "failed", job.failure))


def _meaning(report: pb.Failure) -> tuple[str, str]:
    return _CAUSES.get(report.cause, ("failed", "a call failed"))


def _detail(report: pb.Failure) -> str:
    return report.detail[:_MAX_DETAIL] or _meaning(report)[1]


def _conclude(job: JobState) -> None:
    if not job.failures:
        job.failure, job.verdict = "", Verdict()
        return
    # A rank that is missed may only have left because it missed another.
    victims = {
        (a.group, a.witness) for a in job.failures if a.kind == "followed" or a.witness != a.rank
    }
    suspects = [a for a in job.failures if a.kind != "blamed" or (a.group, a.rank) not in victims]
    root = min(suspects or job.failures, key=lambda account: _STANDING[account.kind])
    # How a process ended says more than that its peers lost it.
    for account in job.failures if root.kind == "blamed" else ():
        if account.kind == "exited" and (account.group, account.rank) == (root.group, root.rank):
            root = account
    hosts = (r.host for r in job.ranks.values() if (r.group, r.rank) == (root.group, root.rank))
    job.failure = root.text
    job.verdict = Verdict("failed", root.text, root.rank, root.host or next(hosts, ""))
