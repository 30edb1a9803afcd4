"""Tuning a policy, and reloading its file, under a running controller."""

import sys
import threading

import pytest
from support.ranks import ThreadedJob

import netsum
from netsum_controller import InvalidError, policies
from netsum_controller.errors import ConflictError
from netsum_controller.policies import catalogue
from netsum_controller.policies.catalogue import Catalogue, PolicyFile, tuned

POLICY = """
from netsum_controller.policies import Policy, Range, Share
import beside

class Mine(Policy):
    lead: int = {lead}
    spare: int = 0

    def allocate(self, view):
        import beside  # Each call takes whichever module is current.
        priority = beside.BASE + self.lead + self.spare {more}
        return {{job.name: Share((Range(0, view.slots, priority),)) for job in view.jobs}}
"""


def test_one_parameter_changes_and_the_others_stay():
    policy = tuned(policies.Preempt(layer_cap=16, idle=0.5), {"hysteresis": "4", "idle": "default"})
    assert policy == policies.Preempt(layer_cap=16, hysteresis=4)
    for texts, cause in (({}, "give a parameter"), ({"lead": "default"}, "no parameter 'lead'")):
        with pytest.raises(InvalidError, match=cause):
            tuned(policy, texts)


def test_reloads_take_turns_and_one_that_hangs_stops_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "gate", gate := threading.Event(), raising=False)
    (tmp_path / "beside.py").write_text("BASE = 10")
    (file := tmp_path / "mine.py").write_text(source := POLICY.format(lead=1, more=""))
    spec = f"{file}:Mine"
    choices = Catalogue({"mine": policies.load(spec)}, PolicyFile(spec, "mine"))
    (tmp_path / "beside.py").write_text("BASE = 20")
    with pytest.raises(ConflictError, match="being reloaded already"):
        choices.reload(lambda _: choices.reload(choices.accept))
    assert sys.modules["beside"].BASE == 10
    file.write_text("import sys; sys.gate.wait()")
    with monkeypatch.context() as patch, pytest.raises(InvalidError, match="took over"):
        patch.setattr(catalogue, "_LOAD_SECONDS", 0.2)
        choices.reload(choices.accept)
    file.write_text(source)
    choices.reload(choices.accept)
    gate.set()
    assert sys.modules["beside"].BASE == 20


def test_a_file_is_reloaded_under_a_job_and_a_broken_one_changes_nothing(cli, inline):
    def write(base=10, lead=1, more=""):
        (cli.folder / "beside.py").write_text(f"BASE = {base}\n")
        (cli.folder / "mine.py").write_text(POLICY.format(lead=lead, more=more))

    write()
    _, address = cli.up("--policy", "mine.py:Mine")
    with netsum.Client(address) as client, ThreadedJob(address, 2, "job"):

        def priority():
            return client.status().jobs[0].priority

        assert inline("policy", "tune", "spare=100").stdout.startswith("mine lead=1 spare=100")
        write(base=20, lead=2)
        assert client.reload_policy(dry_run=True).shares[0].priority == 122 and priority() == 111
        assert client.tune_policy(lead=1).shares[0].priority == 111
        inline("policy", "reload")
        assert priority() == 122
        for broken, cause in (
            ({"more": "+"}, "SyntaxError"),
            ({"base": "nothing"}, "beside.py, line 1"),
            ({"more": "+ 1 // 0"}, "mine.py, line 11"),
            ({"lead": 999}, "priorities outside"),
        ):
            write(**broken)
            assert cause in inline("policy", "reload", status=2).stderr
            assert client.tune_policy(lead=2).shares[0].priority == 122

        client.set_policy("fair")
        write(base=30)
        assert client.reload_policy().policy.name == "fair"
        assert client.set_policy("mine").shares[0].priority == 31
        inline("team", "set", "red", "Max-Slots=16")
        assert "max_slots=16" in inline("team", "list").stdout
        assert "team red: set max_slots=16 (" in inline("log", "--team", "red").stdout
        assert "next run" in inline("job", "set", "later", "weight=2").stderr
        assert "later  weight=2.0" in inline("job", "list").stdout
