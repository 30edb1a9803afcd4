"""PyTorch's harness, with ranks that are forked from a process that has imported everything.

The suite is loaded as Gloo's, so that netsum meets exactly the skips that Gloo does, and is told
the backend's name only as each test starts.
"""

import contextlib
import gc
import importlib
import json
import logging
import multiprocessing
import os
import tempfile
import unittest
from dataclasses import asdict, dataclass, field
from pathlib import Path
from unittest import mock

RANKS, MANY_RANKS = 4, 8
"""Some tests need exactly four, and some skip with fewer than eight."""

# The suite reads the first three as it loads. Gloo would go by the host's name.
os.environ.update(BACKEND="gloo", WORLD_SIZE=str(RANKS), INIT_METHOD="file://")
os.environ.update(GLOO_SOCKET_IFNAME="lo", GRPC_VERBOSITY="ERROR", TORCH_DISABLE_ADDR2LINE="1")
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
for name in [name for name in os.environ if name.startswith("NETSUM_")]:
    if name != "NETSUM_CFLAGS":
        del os.environ[name]

gc.disable()
suite = importlib.import_module("torch.testing._internal.distributed.distributed_test")
netsum_torch = importlib.import_module("netsum.torch")
for name in ("torch._dynamo", "netsum.torch.backend", "netsum.session.session"):
    importlib.import_module(name)
gc.freeze()
gc.enable()
logging.getLogger("torch.testing._internal.common_distributed").setLevel(logging.WARNING)

# The tests look for a backend's events in the profiler only if it is in these lists.
suite.PROFILING_SUPPORTED_BACKENDS.append("netsum")
suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append("netsum")


# These need only an all-to-all on CPU tensors, which Gloo and netsum have too.
for test in vars(suite.DistributedTest._DistTestBase).values():
    if getattr(test, "__unittest_skip_why__", "").startswith("Only MPI supports"):
        test.__unittest_skip__ = False


class _AlsoGloo(str):
    """A backend's name that takes Gloo's branch where a test's body compares the two."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in ("gloo", str(self))

    def __ne__(self, other):
        return not self == other


@dataclass
class Outcome:
    verdict: str
    """passed, failed or skipped."""
    detail: str = ""
    ranks: list[dict] = field(default_factory=list)
    """For each rank that finished, its netsum statistics, and the backends of its groups."""


class _Case(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    folder: Path

    def setUp(self):
        super().setUp()
        suite.INIT_METHOD = os.environ["INIT_METHOD"]
        self._start_processes(multiprocessing.get_context("fork").Process)

    def _test_all_reduce_helper(self, group, group_id, rank, op, *values, **named):
        """PyTorch's is given the expected result, and never compares it with the real one."""
        call = self.call_dist_op

        def checked(name, is_async, function, tensor, *arguments, **keywords):
            call(name, is_async, function, tensor, *arguments, **keywords)
            self.assertEqual(tensor, tensor.clone().fill_(values[2]))

        with mock.patch.object(self, "call_dist_op", checked):
            super()._test_all_reduce_helper(group, group_id, rank, op, *values, **named)

    @classmethod
    def _run(cls, rank, *arguments, **named):
        log = os.open(cls.folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        backends = _watch_groups()
        try:
            super()._run(rank, *arguments, **named)
        except SystemExit as end:
            if not end.code:
                report = asdict(netsum_torch.stats()) | {"backends": sorted(backends)}
                (cls.folder / f"{rank}.json").write_text(json.dumps(report))
            raise


def _watch_groups():
    """Returns a set that gains the backend of each group that this process goes on to join."""
    c10d, backends = suite.dist.distributed_c10d, set()
    make = c10d._new_process_group_helper

    def watched(*arguments, **named):
        group, store = make(*arguments, **named)
        if isinstance(group, c10d.ProcessGroup):
            backends.add(group.name())
        return group, store

    c10d._new_process_group_helper = watched
    return backends


def names():
    return unittest.defaultTestLoader.getTestCaseNames(_Case)


def run(name, backend, controller=""):
    """Runs one test. The calling process must have no threads that a fork would miss."""
    suite.BACKEND = _AlsoGloo(backend)
    os.environ.update(BACKEND=backend, NETSUM_CONTROLLER=controller)
    outcome = _run(name, RANKS)
    too_few = outcome.detail == suite.TEST_SKIPS["small_worldsize"].message
    return _run(name, MANY_RANKS) if too_few else outcome


def _run(name, size):
    os.environ["WORLD_SIZE"] = str(size)
    case, result = _Case(name), unittest.TestResult()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
        _Case.folder = Path(folder)
        case.run(result)
        if store := getattr(case, "file_name", None):
            Path(store).unlink(missing_ok=True)
        ranks = [json.loads(path.read_text()) for path in Path(folder).glob("*.json")]
        log = "".join(path.read_text(errors="replace") for path in Path(folder).glob("log"))
    if result.skipped:
        return Outcome("skipped", result.skipped[0][1])
    if troubles := result.errors + result.failures:
        return Outcome("failed", troubles[0][1] + log)
    if len(ranks) < size:  # PyTorch looks only at rank 0's exit status.
        return Outcome("failed", f"only {len(ranks)} ranks finished\n{log}")
    return Outcome("passed", ranks=ranks)
