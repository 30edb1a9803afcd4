"""Two nodes and a login host, on a network of their own, with the real Slurm and Open MPI."""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.lan import inside, lan
from support.needs import require
from support.waiting import until
from tools.conftest import Terminals

from netsum_testbed import requirements

# Only these hosts can reach the daemons, so they need no authentication.
SLURM_CONF = """
ClusterName=test
SlurmctldHost=h1(10.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}/slurmctld
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
NodeName=h[1-2] NodeAddr=10.0.0.[1-2] CPUs=16
PartitionName=all Nodes=ALL Default=YES
"""


class Cluster(Terminals):
    """Commands are typed on the login host, 10.0.0.3. The nodes are h1 and h2."""

    def __init__(self, folder, hosts, stack):
        super().__init__(folder)
        launchers = ("SLURM", "OMPI_", "PMI", "RANK", "WORLD_SIZE", "MASTER_")
        self.env = {k: v for k, v in self.env.items() if not k.startswith(launchers)}
        self.env |= {"PATH": requirements.search_path(), "TMPDIR": str(folder)}
        shutil.copy(Path(__file__).with_name("train.py"), folder)
        names = "".join(f"{host.ip} {host.name}\n" for host in hosts)
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        *nodes, self._login = hosts
        self.enter = {node.name: self._boot(node, stack) for node in nodes}

    def _boot(self, host, stack):
        """Gives the host a name and processes of its own, which all end with its input."""
        spaces = ["--uts", "--mount", "--pid", "--fork", "--mount-proc"]
        script = f"hostname {host.name} && mount --bind hosts /etc/hosts && echo && cat; exit"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        first = host.popen(["unshare", *spaces, "sh", "-c", script], cwd=self.folder, **pipes)
        assert stack.enter_context(first).stdout.readline()
        files = {"net": "net", "uts": "uts", "mount": "mnt", "pid": "pid_for_children"}
        flags = [f"--{kind}=/proc/{first.pid}/ns/{file}" for kind, file in files.items()]
        return shlex.join(["nsenter", *flags, "env", f"--chdir={self.folder}"])

    def start(self, command, **streams):
        with inside(self._login):
            return super().start(command, **streams)

    def launch(self, command):
        """Its status, and what it printed."""
        process = self.start(command)
        output = process.communicate()[0]
        return process.returncode, output


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if os.geteuid():
        pytest.skip("needs root, as Slurm's daemons do")
    with lan(3) as net, contextlib.ExitStack() as stack:
        made = Cluster(tmp_path_factory.mktemp("cluster"), net.hosts, stack)
        stack.callback(made.stop)
        yield made


@pytest.fixture(scope="module")
def controller(cluster):
    """The variables that name it, to go before a command."""
    cluster.expect(cluster.start("netsum up --listen 10.0.0.3:7000 --tls tls"), "Ctrl-C stops")
    token = cluster.run("netsum token create --tls tls --job vision").stdout.strip()
    return f"env NETSUM_CONTROLLER=10.0.0.3:7000 NETSUM_JOB=vision NETSUM_TOKEN={token}"


@pytest.fixture(scope="module")
def srun(cluster):
    """The command that starts tasks, given how many there are on each node."""
    packages = {"slurmctld": "slurmctld", "slurmd": "slurmd", "srun": "slurm-client"}
    require(*map(requirements.program, packages, packages.values()))
    (conf := cluster.folder / "slurm.conf").write_text(SLURM_CONF.format(folder=cluster.folder))
    cluster.env["SLURM_CONF"] = str(conf)
    with open(cluster.folder / "slurm.log", "w") as log:
        cluster.start(f"{cluster.enter['h1']} slurmctld -D", stdout=log)
        until(lambda: cluster.launch("scontrol ping")[0] == 0, pause=0.1)
        for enter in cluster.enter.values():
            cluster.start(f"{enter} slurmd -D", stdout=log)
    until(lambda: cluster.launch("sinfo --noheader --format=%T,%D")[1] == "idle,2\n", pause=0.1)
    return lambda *tasks: f"srun -N {len(tasks)} -n {sum(tasks)} -w 'h[1-{len(tasks)}]'"


@pytest.fixture(scope="module")
def mpirun(cluster):
    """The same for Open MPI, which reaches the nodes through a stand-in for ssh."""
    require(requirements.program("mpirun", "openmpi-bin"))
    logins = "".join(f"{name}) enter={shlex.quote(e)} ;; " for name, e in cluster.enter.items())
    (agent := cluster.folder / "login").write_text(
        f"#!/bin/sh\ncase $1 in {logins}esac\nshift\n"
        'exec env -i PATH="$PATH" TMPDIR="$TMPDIR" $enter sh -c "$*"\n'
    )
    agent.chmod(0o755)
    cluster.env |= {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "OMPI_MCA_plm_rsh_agent": str(agent),
        "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
    }

    def command(*tasks):
        hosts = ",".join(f"h{number}:{count}" for number, count in enumerate(tasks, 1))
        passed = "-x NETSUM_CONTROLLER -x NETSUM_JOB -x NETSUM_TOKEN -x NETSUM_LEND"
        return f"mpirun -n {sum(tasks)} --host {hosts} {passed}"

    return command
