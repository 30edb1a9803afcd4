"""Ctrl-C in waits that PyTorch's C++ makes. lives.py runs these scenes.

The other rank makes no call meanwhile, so a wait would last for the timeout.
"""

import ctypes
import functools
import json
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import netsum.torch

FOLDER, TIMEOUT = Path(sys.argv[1]), timedelta(seconds=20)


def named(scene):
    return scene if "NETSUM_CONTROLLER" in os.environ else f"{scene} in shared memory"


def start(name, rank):
    store = dist.FileStore(str(FOLDER / named(name)), -1)
    store.set_timeout(2 * TIMEOUT)
    dist.init_process_group("netsum", store=store, rank=rank, world_size=2, timeout=TIMEOUT)
    return store


def ctrl_c(ready):
    """Sends it once that holds and the main thread has stopped running."""

    def press():
        state = Path(f"/proc/self/task/{os.getpid()}/stat")
        while not ready() or state.read_text().rpartition(")")[2].split()[0] != "S":
            time.sleep(0.05)
        pressed.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    pressed = []
    threading.Thread(target=press, daemon=True).start()
    return pressed


def inside(function):
    main = threading.main_thread().ident
    return lambda: sys._current_frames()[main].f_code.co_name == function


def interrupt(scene, call, ready):
    pressed = ctrl_c(ready)
    try:
        try:
            call()
        except RuntimeError:
            if scene == "backward" and torch.__version__ < "2.6":
                time.sleep(5)  # KeyboardInterrupt follows at once.
            raise
    except BaseException as error:
        say(scene, raised=type(error).__name__, seconds=time.monotonic() - pressed[0])


def say(scene, **facts):
    os.write(1, (json.dumps({"scene": named(scene), "rank": 0, **facts}) + "\n").encode())


def idle_peer(scene, store):
    store.wait(["over"])
    try:
        dist.barrier()
    except netsum.Error as error:
        say(f"{scene}'s peer", error=str(error))


def backward(rank):
    store = start("backward", rank)
    model = DistributedDataParallel(torch.nn.Linear(100, 100))
    loss = model(torch.ones(1, 100)).sum()
    if rank:
        return idle_peer("backward", store)
    waiting = inside("_engine_run_backward")

    def calls():
        counts = netsum.torch.stats()
        return "all_reduce" in counts.switch_calls | counts.shared_memory_calls

    interrupt("backward", loss.backward, lambda: calls() and waiting())
    store.set("over", "")


def future(rank):
    store = start("future", rank)
    if rank:
        return idle_peer("future", store)
    result = dist.all_reduce(torch.ones(9), async_op=True).get_future()

    def wait():
        try:
            result.wait()
        finally:
            time.monotonic()  # Python's handler runs at the first call after C++ has raised.

    interrupt("future", wait, inside("wait"))
    store.set("over", "")


def blocking(rank):
    store = start("blocking", rank)
    if rank:
        return idle_peer("blocking", store)
    interrupt("blocking", dist.barrier, lambda: netsum.torch.stats().seconds)
    store.set("over", "")


def gloo(rank):
    store = start("gloo", rank)
    product = lambda: dist.all_reduce(torch.ones(9), dist.ReduceOp.PRODUCT)  # noqa: E731
    product()
    if rank:
        return idle_peer("gloo", store)
    interrupt("gloo", product, lambda: netsum.torch.stats().gloo_calls.get("all_reduce") == 2)
    store.set("over", "")


def last_moment(rank):
    """The signal comes after the pass's last Python, and before DDP looks at its futures."""
    start("last moment", rank)
    raised, kill = [], ctypes.CDLL(None)["raise"]
    queue = torch.autograd.Variable._execution_engine.queue_callback
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    for number in (signal.SIGINT, signal.SIGTERM, 0):
        model = DistributedDataParallel(torch.nn.Linear(4, 4))
        loss = model(torch.ones(1, 4)).sum()
        loss.register_hook(lambda _, number=number: queue(functools.partial(kill, int(number))))
        try:
            loss.backward()
        except BaseException as error:
            raised.append(type(error).__name__)
        assert handlers == [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)]
    dist.all_reduce(total := torch.ones(1))
    say(f"last moment of rank {rank}", raised=raised, total=total.item())


def handled(rank):
    """Its own handler lets the step finish. A forked worker's Ctrl-C is not this process's."""
    store, tensor = start("handled", rank), torch.ones(9)
    if rank:
        store.wait(["over"])
        return dist.all_reduce(tensor)
    result = dist.all_reduce(tensor, async_op=True).get_future()
    if not (worker := os.fork()):
        try:
            os.kill(os.getpid(), signal.SIGINT)
        finally:
            os._exit(0)
    os.waitpid(worker, 0)
    signal.signal(signal.SIGINT, lambda *_: store.set("over", ""))
    os.kill(os.getpid(), signal.SIGINT)
    say("handled", total=result.wait()[0].mean().item())


def rendezvous(rank):
    scene = f"rendezvous of rank {rank}"
    interrupt(scene, lambda: start(scene, rank), inside("_sleep_after"))


def run(scene, on_switch, rank):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell job ignores it.
    if on_switch:
        os.environ["NETSUM_CONTROLLER"] = sys.argv[2]
    scene(rank)
    if dist.is_initialized():
        dist.destroy_process_group()


SCENES = [
    *((scene, True) for scene in (backward, future, gloo, last_moment, handled, rendezvous)),
    (backward, False),
    (blocking, False),
]
