"""The program of a private fabric: it runs the entry point `private` of the group `netsum.fabrics`.

That function takes its order from the standard input, and answers on the standard output.

This file runs as a script, so PyTorch is not loaded, and no file in the working directory can
shadow a module.
"""

import gc
import signal
import sys
from importlib.metadata import entry_points

if __name__ == "__main__":
    # A scheduler may signal every process of a job, whose ranks may yet gather a checkpoint.
    for name in ("SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    for fabric in entry_points(group="netsum.fabrics", name="private"):
        gc.disable()  # The ranks are waiting, and imports leave nothing to collect.
        serve = fabric.load()
        gc.freeze()
        gc.enable()
        sys.exit(serve())
    print("the entry point netsum.fabrics is missing, so netsum must be installed again")
    sys.exit(1)
