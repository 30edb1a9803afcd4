"""A program's exception is its job's failure, and one that the program handles is none."""

import gc
import subprocess
import sys
import textwrap
import weakref

import numpy as np
import pytest
from hostlib.faults.processes import rank_one
from support.live import Live
from support.ranks import ThreadedJob, placed

import netsum
from netsum.session import exceptions


@pytest.fixture(scope="module")
def live():
    """Not the package's, since a rank that crashes leaves its lease running."""
    with Live(slots=64) as fabric:
        yield fabric


def outcome(live, job):
    found = live.client.job(job).job
    assert (found.verdict.cause == "failed") == bool(found.failure)
    return found.failure


def raising(error, *ranks):
    """A rank's life, in which these raise after one call and the others make a second."""

    def life(group):
        with group:
            group.all_reduce(np.ones(999))
            if group.rank in ranks:
                raise error
            group.barrier()

    return life


def lives(live, job, size, life, **options):
    ranks = ThreadedJob(live.controller.address, size, job, **options)
    with ranks:
        return ranks.errors(life)


def test_every_rank_raises(live, job):
    lives(live, job, 2, raising(ValueError("no data"), 0, 1))
    found = live.client.job(job).job
    assert found.failure == f"rank {found.verdict.rank}: ValueError: no data"


@pytest.mark.parametrize("engine", ["native", "scapy"])
def test_one_rank_raises_and_its_peers_say_so(live, job, engine):
    class DataError(ValueError): ...

    errors = lives(live, job, 3, raising(DataError("no data"), 1), engine=engine)
    assert outcome(live, job) == "rank 1: DataError: no data"
    for error in errors[::2]:
        assert str(error).endswith(": rank 1 failed: ValueError") and error.ranks == (1,)


def test_peers_in_shared_memory_have_the_exceptions_text(live, job):
    errors = lives(live, job, 2, raising(KeyError("label"), 1), hierarchy=True)
    assert str(errors[0]).endswith("rank 0: rank 1 failed: KeyError: 'label'")
    assert errors[0].ranks == (1,)


@pytest.mark.parametrize("rank", [1, 3], ids=["leader", "follower"])
def test_a_rank_that_shares_memory_is_named_by_its_number_in_the_job(live, job, rank):
    with placed("abab"):
        errors = lives(live, job, 4, raising(ValueError("no data"), rank))
    assert outcome(live, job) == f"rank {rank}: ValueError: no data"
    assert {error.ranks for error in errors[::2]} <= {(1,), (3,)}


def test_a_rank_with_no_lease_fails_a_job_that_its_leader_has_left(live, job):
    with placed("abab"), ThreadedJob(live.controller.address, 4, job) as ranks:
        ranks(lambda group: group.rank == 3 or group.close())
        assert not live.client.job(job).running
        with pytest.raises(OSError), ranks.groups[3]:
            raise OSError("disk full")
    assert outcome(live, job) == "rank 3: OSError: disk full"


@pytest.mark.parametrize(
    ("error", "failure"),
    [
        (SystemExit(3), "rank 0 exited with status 3"),
        (SystemExit("no data"), "rank 0 exited with status 1: no data"),
        (KeyboardInterrupt(), "rank 0: KeyboardInterrupt"),
        (SystemExit(np.arange(2)), "rank 0 exited with status 1: [0 1]"),
        (SystemExit(0), ""),
        (GeneratorExit(), ""),
    ],
    ids=["status", "message", "interrupt", "array", "success", "generator"],
)
def test_exits(live, job, error, failure):
    lives(live, job, 1, raising(error, 0))
    assert outcome(live, job) == failure


def test_an_exception_that_closes_only_a_sub_group_or_is_handled_is_no_failure(live, job):
    def join(group):
        return netsum.join(job, 0, 1, live.controller.address, group=group, launch="one")

    world = join("")
    with pytest.raises(ValueError), join("first"):
        raise ValueError
    second = join("second")
    try:
        raise ValueError
    except ValueError:
        second.close()
        world.barrier()
        world.close()
    assert (outcome(live, job), live.client.job(job).running) == ("", False)


def test_an_exceptions_text_is_bounded_and_stays_text(live, job):
    class BrokenError(Exception):
        def __str__(self):
            raise RuntimeError

    lives(live, job, 1, raising(BrokenError(), 0))
    assert outcome(live, job) == "rank 0: BrokenError: <its text cannot be made>"
    lives(live, job, 1, raising(ValueError("é\udc80\x1b[2J\0\n  " + "x" * 10**7), 0))
    failure = outcome(live, job)
    assert failure.startswith(r"rank 0: ValueError: é\udc80\x1b[2J\x00 xxx")
    assert failure.endswith("x...") and len(failure) == len("rank 0: ") + exceptions.MAX_TEXT


def test_joining_and_leaving_keep_none_of_the_callers_tensors(live, job):
    def train():
        tensor = np.ones(999)
        with netsum.join(job, 0, 1, live.controller.address) as group:
            group.all_reduce(tensor)
        return weakref.ref(tensor)

    gc.disable()
    try:
        assert train()() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("program", "failure"),
    [
        ("raise OSError('disk full')", "rank 1: OSError: disk full"),
        ("try: raise OSError('disk full')\nfinally: group.close()", "rank 1: OSError: disk full"),
        ("import ctypes; ctypes.string_at(0)", "rank 1 stopped answering: its process has ended"),
    ],
    ids=["uncaught", "finally", "segfault"],
)
def test_a_process_that_ends_badly(live, job, program, failure):
    start = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    address = live.controller.address
    with rank_one(job, address, start, "group = join(); group.barrier()", program) as process:
        with pytest.raises(netsum.PeerLostError), netsum.join(job, 0, 2, address) as group:
            group.barrier()
            group.barrier()
        process.wait(30)
    assert outcome(live, job) == failure


def test_the_ways_in_which_a_process_ends(live):
    """The ranks are forked, by multiprocessing or to end as a script does."""
    program = """
        import multiprocessing, os, sys, netsum, netsum.hierarchy.joining
        def join(job): return netsum.join(job, 0, 1, sys.argv[1])

        def exits(group): sys.exit(3)
        def raises(group): raise OSError("disk full")
        def raises_later(group): group.close(); raise OSError("disk full")
        def succeeds(group): sys.exit(0)
        def handles(group):
            try: raise OSError
            except OSError: group.close()
        for life in (exits, raises, raises_later, succeeds, handles):
            def rank(): life(join(life.__name__))
            child = multiprocessing.get_context("fork").Process(target=rank)
            try: raise KeyError("the parent's, which a forked child is handling too")
            except KeyError: child.start()
            child.join()

        def script(group): raises_later(group)
        def earlier(group):
            group.close()
            with join("later") as later: raises(later)
        def outer(group):
            with group: raises_later(join("inner"))
        def shown(group):
            "As pytest does for a test that is expected to fail."
            try: raises_later(group)
            except OSError as error: sys.last_value = error
        for life in (script, earlier, outer, shown):
            if not os.fork():
                life(join(life.__name__))
                break
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    """
    command = [sys.executable, "-c", textwrap.dedent(program), live.controller.address]
    ended = subprocess.run(command, check=True, capture_output=True, text=True, timeout=100)
    assert ended.stdout.split() == ["1", "1", "1", "0"]
    assert "netsum/session" not in ended.stderr
    assert {job.name: job.failure for job in live.client.status().recent[-11:]} == {
        "exits": "rank 0 exited with status 3",
        **dict.fromkeys(
            ("raises", "raises_later", "script", "later", "outer"), "rank 0: OSError: disk full"
        ),
        **dict.fromkeys(("succeeds", "handles", "earlier", "inner", "shown"), ""),
    }
