"""Three jobs that check every sum, while the policy changes every 50 ms."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np

import netsum

JOBS = ("a", "b", "c")
CHANGES = 40
PATIENCE = 120


def work(group):
    """Sums until the job's weight is changed, which rank 0 looks for and passes on."""
    data = np.arange(4000, dtype=np.int32) + ord(group.job)
    with netsum.Client(timeout=PATIENCE) as client:
        for step in range(1 << 30):
            total = group.all_reduce(data * (group.rank + 1) + step)
            assert (total == 3 * data + 2 * step).all()
            asks = group.rank == 0 and step % 4 == 0
            if group.broadcast(int(asks and client.job(group.job).job.settings.weight != 1)):
                return


def switch_policies(client, run_job):
    """run_job(name) runs work on two ranks."""

    def chunks():
        for job in jobs:
            assert not job.done(), job.result()
        return {job.name: job.switch_chunks + job.reducer_chunks for job in client.status().jobs}

    def wait(condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.05)

    policies, changes = cycle(info.name for info in client.policies()), []

    def change():
        changes.append(client.set_policy(next(policies)))
        return len(changes) >= CHANGES and all(
            n > before[name] + 100 for name, n in chunks().items()
        )

    with ThreadPoolExecutor(len(JOBS)) as threads:
        jobs = [threads.submit(run_job, name) for name in JOBS]
        try:
            wait(lambda: len(chunks()) == len(JOBS))
            before = chunks()
            wait(change)
        finally:
            for job in client.status().jobs:
                client.update_job(job.name, weight=2)
        for job in jobs:
            job.result()
    wait(lambda: client.status().slots.in_use == 0)
    status = client.status()
    assert (status.jobs, status.slots.allocated, status.warnings) == ([], 0, [])
    assert [(job.failure, job.switch_chunks > 0) for job in status.recent] == [("", True)] * 3


if __name__ == "__main__":
    with netsum.join(timeout=PATIENCE) as joined:
        work(joined)
