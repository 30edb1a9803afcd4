"""Each way to install netsum, outside the checkout and with the newest dependencies."""

import os
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from support.paths import ROOT

from netsum_pipelines import PROGRAM, SHIPPED_WORDS, shipped
from netsum_softswitch.prebuild import PREBUILT, pipeline_library

PYTHON = os.environ.get("NETSUM_INSTALL_PYTHON")
pytestmark = [
    pytest.mark.skipif(
        not PYTHON, reason="it downloads packages: set NETSUM_INSTALL_PYTHON, such as to python3"
    ),
    pytest.mark.timeout(900),
]

SUM = """
import sys
import numpy as np
import netsum

with netsum.join() as group:
    total = group.all_reduce(np.arange(50_000) + group.rank)
    size = group.world_size
    assert (total == size * np.arange(50_000) + sum(range(size))).all()
    assert group.stats().switch_chunks
assert netsum.__file__.startswith(sys.prefix)
assert not {"scapy", "torch"} & sys.modules.keys()
sys.stdout.write("summed\\n")
"""

# A library is named by its sources and flags, so one that has the name is what cc would give.
CACHING_CC = """#!/bin/sh
set -e
for library; do :; done
kept="$(dirname "$0")/$library"
[ -e "$kept" ] || { cc "$@"; cp "$library" "$kept"; }
cp "$kept" "$library"
"""


class Environment:
    """A new virtual environment, which sees nothing of the checkout or of the user's cache.

    Its builds compile each library once, and take the pipelines that the other tests use.
    """

    def __init__(self, folder):
        self.folder = folder
        self.python, self.bin = folder / "venv/bin/python", folder / "venv/bin"
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("NETSUM_", "PYTHON"))}
        self.env = kept | {"NETSUM_RUNTIME_DIR": str(folder / "registry")}
        (libraries := folder / "libraries").mkdir()
        for words in SHIPPED_WORDS:
            program = (shipped(words) / PROGRAM).read_bytes()
            shutil.copy(pipeline_library(program).find(PREBUILT), libraries)
        (libraries / "cc").write_text(CACHING_CC)
        (libraries / "cc").chmod(0o755)
        # Python compiles the few modules that are imported, where pip would compile them all.
        self.env |= {"CC": str(libraries / "cc"), "PIP_COMPILE": "false"}
        self.run(os.path.abspath(shutil.which(PYTHON) or PYTHON), "-m", "venv", "venv")

    def run(self, *command, status=0, **env):
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def pip(self, *arguments):
        self.run(self.python, "-m", "pip", "--quiet", *arguments)

    def netsum(self, *arguments, **options):
        """With no compiler on PATH, and a CC that fails."""
        bare = {"PATH": str(self.bin), "CC": "false", "XDG_CACHE_HOME": str(self.folder / "cache")}
        return self.run(self.bin / "netsum", *arguments, **bare | options)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("install"))


@pytest.fixture(scope="module")
def archives(environment):
    """The wheel is built from the sdist."""
    environment.pip("install", "build")
    environment.run(environment.python, "-m", "build", "--outdir", "dist", ROOT)
    (wheel,), (sdist,) = (environment.folder.glob(f"dist/*.{end}") for end in ("whl", "tar.gz"))
    return {"wheel": wheel, "sdist": sdist}


@pytest.fixture(scope="module", params=["wheel", "sdist", "git"])
def installed(request, environment, archives):
    """The three share the dependencies, which take longest to install."""
    if request.param != "git":
        url = archives[request.param].as_uri()
    elif (ROOT / ".git").exists() and shutil.which("git"):
        # Older pips refuse a named requirement whose git URL has no host.
        url = ROOT.as_uri().replace("file://", "git+file://localhost", 1)
    else:
        pytest.skip("needs git, and a checkout made with it")
    environment.pip("install", f"netsum[testbed] @ {url}")
    yield environment
    environment.pip("uninstall", "--yes", "netsum")


def test_every_package_in_the_wheel_is_typed(archives):
    with zipfile.ZipFile(archives["wheel"]) as wheel:
        names = wheel.namelist()
    packages = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    assert packages == {path.parent.name for path in ROOT.glob("*/netsum*/__init__.py")}
    assert {f"{package}/py.typed" for package in packages} <= set(names)


def test_run(installed):
    assert installed.netsum("run", "-n", 2, "--", "python", "-c", SUM).stdout.count("summed") == 2


def test_allreduce(installed, tmp_path):
    a, b, total = (tmp_path / f"{name}.npy" for name in ("a", "b", "total"))
    np.save(a, np.arange(5000))
    np.save(b, 2 * np.arange(5000) + 1)
    installed.netsum("allreduce", a, b, "-o", total)
    np.testing.assert_array_equal(np.load(total), 3 * np.arange(5000) + 1)


@pytest.mark.usefixtures("mininet")
def test_testbed(installed):
    """Mininet needs the system's programs on PATH."""
    command = "testbed", "--switch", "embedded", "--", installed.python, "-c", SUM
    done = installed.netsum(*command, PATH=f"{installed.bin}:{os.defpath}")
    assert done.stdout.count("summed") > 1


def test_the_simulator_names_its_extra(installed):
    assert "[sim]" in installed.netsum("sim", "smoke", status=2).stderr
