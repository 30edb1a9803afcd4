"""Finds the teams of the jobs that were stored before jobs had any."""

from collections.abc import Iterable

from netsum_controller.server.access.rights import Rights
from netsum_controller.server.access.tokens import Tokens
from netsum_controller.state import JobState
from netsum_controller.storage.store import StartOptions


def give_teams(jobs: Iterable[JobState], tokens: Tokens | None, earlier: StartOptions) -> None:
    """Each goes to whoever could then see it by its name.

    The operator may have run one under a tenant's name, which its first renewal puts right.
    """
    grants = [*tokens.grants(), *tokens.grants(revoked=True)] if tokens else []
    # Only those tokens record no creator.
    tenants = [Rights.of_token(grant) for grant in grants if not grant.creator]
    for job in jobs:
        job.team = next((rights.team for rights in tenants if rights.covers(job.name)), "")
        if earlier.allow_jobs and not earlier.tls and ":" in job.name:
            job.team = job.name.partition(":")[0]
