"""The section "Your own P4" of docs/testbed.md, run block by block."""

import re
import shutil

import pytest
from support.paths import ROOT

SECTION = ("testbed.md", "Your own P4")
SOURCES = ROOT / "p4src"

pytestmark = pytest.mark.skipif(not shutil.which("patch"), reason="patch is not on PATH")


@pytest.fixture
def patched(terminals):
    """The page's folder. It lasts for the module, so that the program is compiled once."""
    if not (terminals.folder / "my-p4").exists():
        shutil.copytree(SOURCES, terminals.folder / "p4src", dirs_exist_ok=True)
        terminals.run(terminals.examples(*SECTION)[0])
    return terminals.folder / "my-p4"


def test_the_patch_applies(patched):
    """With no p4c, this still notices when the sources move from under the page."""
    assert not list(patched.rglob("*.rej"))
    assert "bit<1> marked;" in (patched / "shared/headers.p4").read_text()
    assert "watched.apply();" in (patched / "netsum_v1model.p4").read_text()


@pytest.mark.skipif(not shutil.which("p4c-bm2-ss"), reason="p4c-bm2-ss is not on PATH")
def test_the_new_table_marks_and_counts_one_rank(terminals, patched, switch):
    _, build, up, testbed, write, save_job, run, job, read = terminals.examples(*SECTION)
    if not (patched / "netsum.json").exists():
        terminals.run(build)
    fabric = terminals.start(up if switch == "embedded" else testbed)
    controller = terminals.expect(fabric, r"NETSUM_CONTROLLER=(\S+)")[1]
    terminals.run(write)
    terminals.run(save_job)

    if switch == "embedded":
        assert terminals.run(run, NETSUM_CONTROLLER=controller).stdout.count("6400") == 2
    else:
        print(job, file=fabric.stdin, flush=True)
        terminals.expect(fabric, "6400")

    counted = re.fullmatch(r"rank 1 sent (\d+)\n", terminals.run(read).stdout)
    assert counted and int(counted[1]) >= 100

    # Opening one table opens no other.
    other = 'table_entry["members"](is_default=True).modify()'
    assert "read-only" in terminals.run('make shell ARGS="--write watched"', other, 2).stderr
