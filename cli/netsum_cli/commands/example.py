"""Is one rank of a small job, with which to try a fabric. The ranks sum tensors for five seconds,
and check each sum. Start it as: netsum run -n 2 -- netsum example"""

import argparse
import time

from netsum_cli.errors import CommandError, UsageError

_SECONDS = 5.0
_PAUSE_SECONDS = 0.2
_ELEMENTS = 50_000


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no arguments."""


def execute(args: argparse.Namespace) -> int:
    import numpy as np

    import netsum

    try:
        with netsum.join() as group:
            ramp, size = np.arange(_ELEMENTS, dtype=np.int32), group.world_size
            end, sums = time.monotonic() + _SECONDS, 0
            # Every rank stops after the same sum: the first at whose end any rank's time is up.
            while not group.all_reduce(np.array([time.monotonic() > end], np.int32))[0]:
                if (group.all_reduce(ramp + group.rank) != ramp * size + sum(range(size))).any():
                    raise CommandError(f"rank {group.rank}: sum {sums} is wrong")
                sums += 1
                time.sleep(_PAUSE_SECONDS)
    except ValueError as error:
        raise UsageError(str(error)) from None
    except netsum.Error as error:
        raise CommandError(str(error)) from None
    if group.rank == 0:
        print(f"{sums} sums of {_ELEMENTS:,} numbers were right")
    return 0
