"""Files on a disk that is really full, and writers that are killed."""

import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from controller.core.rig import Rig

from netsum_cc import BuildError, Library
from netsum_cli.errors import UsageError
from netsum_cli.fabric import fabric_file, registry
from netsum_cli.launch import tensor_files
from netsum_controller import InvalidError, Port, Store, SwitchConfig, policies
from netsum_controller.errors import StoreError
from netsum_controller.server.access.tls import identity
from netsum_controller.server.access.tokens import Tokens
from netsum_os.files import Draft, replacing, write_whole
from netsum_sim.report import write_csv

FULL = os.strerror(errno.ENOSPC)


class Disk:
    def __init__(self, folder):
        self.folder = folder

    def fill(self, but=0):
        with open(self.folder / "filler", "ab", buffering=0) as file:
            with pytest.raises(OSError, match=FULL):
                while True:
                    file.write(bytes(1 << 16))
            file.truncate(file.tell() - but)

    def free(self):
        (self.folder / "filler").unlink()

    def files(self):
        found = (path for path in self.folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder)) for path in found} - {"filler"}


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m,mode=700", "netsum-test", folder]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    yield Disk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_change_or_a_join_is_stored_or_refused_and_jobs_go_on(disk):
    with Store(disk.folder) as store:
        rig = Rig(slots=64, state=store.state, on_change=store.save)
        running, entries = rig.start("running"), rig.entries()
        disk.fill()
        for seq, change in enumerate(
            [
                lambda: rig.core.set_policy(policies.create("static", {"slots_per_job": 8}), 0),
                lambda: rig.core.update_job("running", {"max_slots": "4"}, 0),
                lambda: rig.core.evict_job("running", 0),
                lambda: rig.start("refused"),
            ]
        ):
            with pytest.raises(StoreError, match="disk is full"):
                change()
            rig.tick()
            assert rig.renew(running[0]).window and rig.summed(running, [seq]) == 1
            assert rig.entries() == entries
        disk.free()
        rig.start("later")
        assert not rig.status().warnings
    with Store(disk.folder) as again:
        job = again.state.jobs["running"]
        assert (again.state.policy, list(again.state.jobs)) == ("preempt", ["running", "later"])
        assert (job.settings.max_slots, job.evicted) == (None, False)
    assert rig.core.policy.name == "preempt"


def test_a_state_that_has_no_room_to_open_is_not_called_damaged(disk):
    Store(disk.folder).close()
    disk.fill()
    with pytest.raises(InvalidError, match=FULL):
        Store(disk.folder)
    with pytest.raises(InvalidError, match="disk is full"):
        Store(disk.folder / "new")
    assert not list((disk.folder / "new").iterdir())
    disk.free()
    Store(disk.folder).close()


def test_allreduce_names_its_output_and_the_cause(cli, disk):
    np.save(cli.folder / "in.npy", np.ones(10_000, np.int32))
    (disk.folder / "out.npy").write_text("earlier")
    disk.fill(but=8192)
    done = cli("allreduce", "in.npy", "-o", "disk/out.npy", status=1)
    assert f"disk/out.npy: {FULL}" in done.stderr
    assert disk.files() == {"out.npy"} and (disk.folder / "out.npy").read_text() == "earlier"


def save_tensors(path):
    with replacing(path) as file:
        tensor_files.save(file, path.suffix, {"a": np.ones(10_000)}, None)


def write_fabric(path):
    ports = [Port(number=0, udp_port=1)]
    places = {"address": "127.0.0.1:1", "host": "127.0.0.1", "program": path, "p4info": path}
    fabric_file.write(path, SwitchConfig(window=8, ports=ports, **places), None, None)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("out.npy", save_tensors),
        ("out.npz", save_tensors),
        ("out.safetensors", save_tensors),
        ("fabric.yaml", write_fabric),
        ("results.csv", lambda path: write_csv([{"point": {}, "mean": 1}], path)),
        ("tokens", lambda path: Tokens(path).create()),
        ("tls", lambda path: identity(path, ["localhost"])),
        ("cache", lambda path: Library("one", {"one.c": "int one = 1;\n"}).build(path)),
    ],
)
def test_each_writer_names_the_path_and_the_cause_and_leaves_nothing(disk, name, write):
    disk.fill()
    with pytest.raises((OSError, InvalidError, UsageError, BuildError), match=FULL) as failure:
        write(disk.folder / name)
    assert str(disk.folder / name) in str(failure.value) and not disk.files()
    disk.free()
    write(disk.folder / name)
    assert disk.files()


def test_an_authority_that_was_half_made_is_finished_later(disk):
    disk.fill(but=os.sysconf("SC_PAGE_SIZE"))
    with pytest.raises(InvalidError, match=f"ca.pem: {FULL}"):
        identity(disk.folder, ["localhost"])
    disk.free()
    identity(disk.folder, ["localhost"])


def test_a_fabric_that_cannot_be_listed_runs_and_says_why(disk, monkeypatch, capsys):
    monkeypatch.setenv("NETSUM_RUNTIME_DIR", str(disk.folder))
    disk.fill()
    with registry.registered("127.0.0.1:1", "up", private=False):
        assert f"{disk.folder}: {FULL}" in capsys.readouterr().err and not disk.files()


def test_killing_allreduce_leaves_nothing(cli):
    """The signal comes from the launcher itself, with the whole result in its draft."""
    np.save(cli.folder / "in.npy", np.ones(10))
    script = """
import os, sys
from netsum_cli.main import main
sync = os.fsync
def fatal(file):
    if "/out/" in os.readlink(f"/proc/self/fd/{file}") and os.fstat(file).st_size:
        os.kill(os.getpid(), 9)
    sync(file)
os.fsync = fatal
sys.argv[1:] = ["allreduce", "in.npy", "-o", "out/sum.npy"]
main()
"""
    (cli.folder / "out").mkdir()
    done = subprocess.run([sys.executable, "-c", script], cwd=cli.folder, env=cli.env)
    assert done.returncode == -signal.SIGKILL and not list((cli.folder / "out").iterdir())


def test_where_drafts_need_names_an_abandoned_one_is_removed(tmp_path, monkeypatch):
    """As on NFS."""
    opening = os.open

    def no_nameless_files(path, flags, *mode, **options):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "not supported")
        return opening(path, flags, *mode, **options)

    monkeypatch.setattr(os, "open", no_nameless_files)
    (tmp_path / ".netsum-draft-abandoned").touch()
    with Draft(tmp_path / "slow") as slow, Draft(tmp_path / "given up"):
        write_whole(tmp_path / "quick", b"quick")
        slow.alias.write_bytes(b"slow")
        slow.commit()
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {
        "quick": b"quick",
        "slow": b"slow",
    }


def test_a_link_is_followed_and_a_pipe_is_not_replaced(tmp_path):
    (tmp_path / "link").symlink_to("file")
    write_whole(tmp_path / "link", b"data")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_bytes() == b"data"
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        write_whole(tmp_path / "pipe", b"data")
