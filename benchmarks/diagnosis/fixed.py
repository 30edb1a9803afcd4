"""Cases in which totals since a job began point to the wrong rank or link."""

from dataclasses import replace

from benchmarks.diagnosis.cases import JOB, OTHER, Case, Fabric, Fault, Job

_JOB = Job(name=JOB, hosts=(0, 1, 2), chunks=25, compute=0.05)
_SLEEPS = Fault(cause="slow_rank", at=0, host=1, size=2)
_SLOWS = replace(_SLEEPS, at=14)
_SLOW_LINK = Fault(cause="slow_link", at=0, host=1, size=0.25)
_LOSSY_LINK = Fault(cause="lossy_link", at=0, host=3, size=0.01)

FIXED = (
    Case(
        name="outage",
        kind="slow_rank",
        fabric=Fabric(hosts=3),
        jobs=(_JOB,),
        faults=(_SLEEPS, Fault(cause="switch_down", at=4, until=16)),
        read_at=24,
        truths={JOB: _SLEEPS},
    ),
    Case(
        name="pause",
        kind="slow_rank",
        fabric=Fabric(hosts=3),
        jobs=(_JOB,),
        faults=(Fault(cause="pause", at=2, until=14), _SLOWS),
        read_at=20,
        truths={JOB: _SLOWS},
    ),
    Case(
        name="two-links",
        kind="slow_link",
        fabric=Fabric(hosts=5),
        jobs=(replace(_JOB, chunks=100), replace(_JOB, name=OTHER, hosts=(0, 3, 4), chunks=100)),
        faults=(_SLOW_LINK, _LOSSY_LINK),
        read_at=20,
        truths={JOB: _SLOW_LINK, OTHER: _LOSSY_LINK},
    ),
)
