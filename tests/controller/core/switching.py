"""What each rank of test_switching.py runs. It checks every sum."""

import numpy as np

import netsum

TIMEOUT = 120


def work(group):
    """Sums until the job's weight is changed, which rank 0 looks for and passes on."""
    data = np.arange(4000, dtype=np.int32) + ord(group.job)
    with netsum.Client(timeout=TIMEOUT) as client:
        for step in range(1 << 30):
            total = group.all_reduce(data * (group.rank + 1) + step)
            assert (total == 3 * data + 2 * step).all()
            asks = group.rank == 0 and step % 4 == 0
            if group.broadcast(int(asks and client.job(group.job).job.settings.weight != 1)):
                return


if __name__ == "__main__":
    with netsum.join(timeout=TIMEOUT) as joined:
        work(joined)
