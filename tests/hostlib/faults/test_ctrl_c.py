"""Ctrl-C ends a call that would otherwise wait for a minute, and leaves nothing behind."""

import os
import signal
import socket
import threading
import time
from pathlib import Path

import pytest
from hostlib.faults.processes import hear, rank_one
from support.waiting import until

import netsum
from netsum_cli.launch.workers import STOP_SECONDS
from netsum_controller import Core

AT_ONCE = 5
"""Seconds. It allows for a busy machine, and is far below any timeout."""

LEFTOVERS = """
    import contextlib, os, threading

    def leftovers():
        found = [thread.name for thread in threading.enumerate() if "netsum" in thread.name]
        for number in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                found.append(os.readlink(f"/proc/self/fd/{number}"))
        found += open("/proc/self/maps").readlines()
        return [each for each in found if each.startswith(("socket", "netsum")) or "memfd" in each]

    def interrupted(call):
        try:
            call()
        except KeyboardInterrupt:
            print("interrupted")
        deadline = time.monotonic() + 10
        while leftovers() and time.monotonic() < deadline:
            time.sleep(0.01)
        print(leftovers())
"""

CALLS = {
    "collective": "group.all_reduce(np.ones(100_000))",
    "small-sum": "group.all_reduce(1.0)",
    "wait": "group.all_reduce(np.ones(100_000), async_op=True).wait()",
    "leaving": "group.barrier(async_op=True)",
    "shared-memory": "group.all_reduce(np.ones(1_000_000))",
}


def asleep(process):
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0] == "S"


def interrupt(process):
    until(lambda: asleep(process))
    process.send_signal(signal.SIGINT)
    began = time.monotonic()
    assert hear(process) == "interrupted"
    assert time.monotonic() - began < AT_ONCE


def assert_left_nothing(process):
    assert hear(process) == "[]"
    assert (process.wait(), process.stderr.read()) == (0, "")


def assert_idle(live):
    def idle():
        status = live.client.status()
        return not (status.jobs or status.waiting or status.slots.in_use or status.slots.allocated)

    until(idle)
    until(lambda: not any(live.switch.device.registers("slot_bitmap")))


@pytest.mark.parametrize("name", CALLS)
def test_in_a_call(live, job, name):
    shared, address = name == "shared-memory", live.controller.address
    program = f"""
        def call():
            with join(hierarchy={shared}) as group:
                print("joined")
                {CALLS[name]}
        interrupted(call)
    """
    with (
        rank_one(job, address, LEFTOVERS, program) as peer,
        netsum.join(job, 0, 2, address, hierarchy=shared) as group,
    ):
        hear(peer)
        until(lambda: shared or live.client.status().slots.in_use)
        interrupt(peer)
        assert_left_nothing(peer)
        with pytest.raises(netsum.PeerLostError, match="rank 1"):
            group.all_reduce(1.0)
    assert_idle(live)


def test_in_a_join_that_waits_for_a_peer(live, job, monkeypatch):
    waiters, admit = [], Core.join
    monkeypatch.setattr(Core, "join", lambda *given: waiters.append(admit(*given)) or waiters[-1])
    with rank_one(job, live.controller.address, LEFTOVERS, "interrupted(join)") as peer:
        until(lambda: waiters)
        interrupt(peer)
        assert_left_nothing(peer)
    until(lambda: not waiters[0].pending.waiters)
    assert_idle(live)


def test_in_a_script_that_has_a_call_in_the_background_and_never_closes(live, job):
    address, program = live.controller.address, "join().barrier(async_op=True); input()"
    with rank_one(job, address, program) as peer, netsum.join(job, 0, 2, address):
        until(lambda: live.client.status().slots.in_use and asleep(peer))
        peer.send_signal(signal.SIGINT)
        assert peer.wait(AT_ONCE) == -signal.SIGINT
    assert_idle(live)


def test_netsum_run_ends_its_workers_and_its_fabric(cli):
    script = cli.script("""
        import os, numpy as np, netsum
        try:
            with netsum.join(hierarchy=True) as group:
                os.write(1, b"%d\\n" % os.getpid())
                while True:
                    group.all_reduce(np.ones(1_000_000, np.float32))
        except (KeyboardInterrupt, netsum.PeerLostError):
            pass
    """)
    launcher = cli.start("run", "-n", 2, "--", script)
    workers = hear(launcher), hear(launcher)
    os.killpg(launcher.pid, signal.SIGINT)
    assert "stopped by SIGINT" in launcher.communicate(timeout=STOP_SECONDS + AT_ONCE)[1]
    assert launcher.returncode == 130
    assert not any(Path("/proc", pid).exists() for pid in workers)
    assert os.listdir(cli.folder / "registry") == []


def test_in_a_join_whose_controller_never_answers(job):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        with rank_one(job, address, LEFTOVERS, "interrupted(join)") as peer:
            connection, _ = server.accept()
            with connection:
                assert connection.recv(1)
                interrupt(peer)
            # gRPC holds a connection that is not yet greeted until it is dropped, or for 20 s.
            assert_left_nothing(peer)


UNANSWERED = {
    "status": "with netsum.Client(sys.argv[2]) as client: client.status()",
    "leave": "netsum.join(sys.argv[1], 0, 1, sys.argv[2]).close()",
}


@pytest.mark.parametrize("method", UNANSWERED)
def test_in_a_request_that_the_controller_sits_on(live, job, method, monkeypatch):
    asked, done, respond = threading.Event(), threading.Event(), getattr(Core, method)

    def slowly(*given):
        asked.set()
        done.wait(60)
        return respond(*given)

    monkeypatch.setattr(Core, method, slowly)
    program = f"def call():\n    {UNANSWERED[method]}\ninterrupted(call)"
    try:
        with rank_one(job, live.controller.address, LEFTOVERS, program) as peer:
            until(asked.is_set)
            interrupt(peer)
            assert_left_nothing(peer)
    finally:
        done.set()
    assert_idle(live)
