from types import SimpleNamespace

from netsum.control import lease
from netsum_protocol.v1 import controller_pb2 as pb


def test_another_hint_does_not_make_an_overdue_job_urgent_again(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(lease, "time", clock)
    now = 0
    held = lease.Lease("127.0.0.1:1", None, pb.Hints(remaining_time=10))
    now = 30
    held.update_hints(pb.Hints(comm_ratio=2))
    now = 49
    assert held.hints() == pb.Hints(remaining_time=39, comm_ratio=2)
    held.update_hints(pb.Hints(remaining_time=5))
    now = 50
    assert held.hints() == pb.Hints(remaining_time=4, comm_ratio=2)
    held.close()
