"""The examples in docs/cluster.md run, and the fabric files of docs/reference.md load."""

import json
import os
import shutil
import subprocess

import pytest
from controller.server.helpers import ready
from docs.pages import blocks
from support.ranks import ThreadedJob

import netsum
from netsum_cli.errors import UsageError
from netsum_cli.fabric import fabric_file
from netsum_controller import Pipeline

PLAIN, SECURE = [code for code in blocks("docs/cluster.md", "sh") if code.startswith("grpcurl")]
FABRIC, RACKS = blocks("docs/reference.md", "yaml")

needs_grpcurl = pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl on PATH")


def shell(script, **env):
    """Each command's output."""
    env = {"PATH": os.environ["PATH"], **env}
    outputs = []
    for line in script.replace("\\\n", "").splitlines():
        done = subprocess.run(["sh", "-c", line], env=env, capture_output=True, text=True)
        outputs.append(done.stdout)
        # A stream ends only with its time limit.
        ended = "-max-time" in line and "DeadlineExceeded" in done.stderr
        assert done.returncode == 0 or ended, (line, done.stderr)
    return outputs


@needs_grpcurl
def test_the_grpcurl_examples(cli):
    address = ready(cli.start("up"))
    with ThreadedJob(address, 1, "vision"), netsum.Client(address) as client:
        calls, status, _, _, _, watch, health = shell(PLAIN, NETSUM_CONTROLLER=address)
        (job,) = client.status().jobs
        assert (client.get_policy().name, job.settings.weight, job.evicted) == ("fair", 3, True)
    assert "netsum.v1.Controller.SetPolicy" in calls.split()
    assert json.loads(status)["jobs"][0]["name"] == "vision"
    assert json.JSONDecoder().raw_decode(watch)[0]["status"]["policy"] == "fair"
    assert json.loads(health) == {"status": "SERVING"}


@needs_grpcurl
def test_the_grpcurl_example_with_tls(cli, inline):
    address = ready(cli.start("up", "--tls", "tls"))
    (policy,) = shell(
        SECURE,
        NETSUM_CONTROLLER=address,
        NETSUM_CA=str(cli.folder / "tls/ca.pem"),
        NETSUM_TOKEN=inline("token", "create", "--tls", "tls").stdout.strip(),
    )
    assert json.loads(policy)["name"] == "preempt"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_fabric_file(tmp_path, encoding):
    path = tmp_path / "fabric.yaml"
    path.write_bytes(FABRIC.replace("\n", "\r\n").encode(encoding))
    fabric = fabric_file.read(path)
    (switch,) = fabric.switches
    assert (fabric.slots, fabric.policy, Pipeline.load(switch.p4info).words) == (4096, "fair", 32)
    assert [port.mac for port in switch.ports] == ["02:00:00:00:00:01", "02:00:00:00:00:02"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("window:", "windwo:", r"yaml:\d+: .*did you mean window"),
        ("words: 32", "words: 100", r"yaml:6: .*choose from 32, 64, 304, 344, 360"),
        (":9559", ":95590", r"yaml:4: .*from 1 to 65535"),
        ("words: 32", "program: a.json", "both program and p4info"),
        ("10.0.0.2,", "10.0.0.1,", "2 ports have the ip"),
    ],
)
def test_a_mistake_in_the_fabric_file_is_located(tmp_path, old, new, cause):
    (tmp_path / "fabric.yaml").write_text(FABRIC.replace(old, new))
    with pytest.raises(UsageError, match=cause):
        fabric_file.read(tmp_path / "fabric.yaml")


def test_the_fabric_file_with_racks(tmp_path):
    (tmp_path / "fabric.yaml").write_text(RACKS)
    fabric = fabric_file.read(tmp_path / "fabric.yaml")
    assert ([leaf.name for leaf in fabric.leaves], len(fabric.links)) == (["left", "right"], 2)


def test_the_switch_replaces_no_file_but_its_own(cli, inline):
    for text in ("my notes", FABRIC):
        (cli.folder / "file").write_text(text)
        assert "will not replace" in inline("switch", "--write-fabric", "file", status=2).stderr
        assert (cli.folder / "file").read_text() == text


def test_a_policy_file_is_found_from_the_fabric_file_or_from_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    for given, folder in (("mine.py:Mine", tmp_path), ("~/mine.py:Mine", "/home/someone")):
        (tmp_path / "fabric.yaml").write_text(FABRIC.replace("fair", given))
        assert fabric_file.read(tmp_path / "fabric.yaml").policy == f"{folder}/mine.py:Mine"
