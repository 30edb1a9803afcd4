"""A contender's runs against those of the ceiling, of DSA and of fair shares, paired by seed."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from netsum_sim.contenders import CEILING
from netsum_sim.outcome import Outcome

FAIR = "fair"
_LEAST_GAP = 0.02
"""Of the ceiling's time. A share of less would be noise."""


def over_fair(mine: Outcome, fair: Outcome) -> list[float]:
    """Each job's time on its hosts, over that which it takes under the policy `fair`."""
    return [job.running / same.running for job, same in zip(mine.jobs, fair.jobs, strict=True)]


def measure(
    mine: Sequence[Outcome], peers: Mapping[str, Sequence[Outcome]]
) -> dict[str, list[float]]:
    """For each seed, those of these that the peers allow.

    ceiling is that contender's mean completion time. gap_closed is 0 at DSA's time and 1 at the
    ceiling's. over_fair is that of the job which loses most.
    """
    found = {}
    if CEILING in peers:
        found["ceiling"] = [run.mean for run in peers[CEILING]]
    if CEILING in peers and "dsa" in peers:
        dsa, least = [run.mean for run in peers["dsa"]], fmean(found["ceiling"])
        if (gap := fmean(dsa) - least) >= _LEAST_GAP * least:
            found["gap_closed"] = [(at - run.mean) / gap for at, run in zip(dsa, mine, strict=True)]
    if FAIR in peers:
        found["over_fair"] = [max(each) for each in map(over_fair, mine, peers[FAIR])]
    return found
