"""p4c's own packet tests, from the folder that NETSUM_P4C_SAMPLES names.

Each sample for v1model must pass, unless REFUSED names the construct for which it must be refused.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from p4src.parity.stf import Script
from softswitch.programs import Program, assign

from netsum_p4runtime import p4info
from netsum_softswitch import UnsupportedError

FOLDER = os.environ.get("NETSUM_P4C_SAMPLES")
COMPILER = "p4c-bm2-ss"
V1MODEL = re.compile(r"#include.*\bv1model\.p4")
_VARBIT = """checksum-l4 checksum1 equality equality-varbit issue1025 issue447 issue447-1 issue447-2
    issue447-3 issue447-4 issue447-5 test-parserinvalidargument-error"""
REFUSED = {
    **dict.fromkeys(_VARBIT.split(), "varbit fields"),
    **{f"issue561-{number}": "stacks of header unions" for number in range(4, 8)},
    "extern-funcs": "the primitive extern_func",
    "forloop": "loops in actions",
    "issue1879": "a width in bits for preamble.data above 128",
    "v1model-special-ops": "the primitive resubmit",
}


def samples():
    if not FOLDER:
        reason = "NETSUM_P4C_SAMPLES does not name p4c's testdata/p4_16_samples"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    scripts = sorted(Path(FOLDER).glob("*-bmv2.stf"))
    found = [path for path in scripts if V1MODEL.search(path.with_suffix(".p4").read_text())]
    assert found, f"NETSUM_P4C_SAMPLES names {FOLDER}, which has no *-bmv2.stf"
    return [pytest.param(path, id=path.stem) for path in found]


@pytest.fixture(scope="module")
def cache():
    """A folder that lasts between runs, for this compiler and these sources."""
    assert shutil.which(COMPILER), f"the samples need {COMPILER} on PATH"
    digest = hashlib.sha256(subprocess.check_output([COMPILER, "--version"]))
    for source in sorted(Path(FOLDER).glob("*.p4")):
        digest.update(source.read_bytes())
    folder = Path(tempfile.gettempdir(), f"netsum-samples-{os.getuid()}-{digest.hexdigest()[:16]}")
    folder.mkdir(mode=0o700, exist_ok=True)
    assert folder.lstat().st_uid == os.getuid(), f"{folder} belongs to another user"
    return folder


def compiled(source, cache):
    program, info = cache / f"{source.stem}.json", cache / f"{source.stem}.bin"
    if not program.exists():
        partial = program.with_suffix(".partial")
        command = [COMPILER, "--Wdisable", "--emit-externs", source, "-o", partial]
        # Not every sample can be described by a P4Info, and one that writes no table needs none.
        if subprocess.run([*command, "--p4runtime-files", info]).returncode:
            subprocess.run(command, check=True)
            info.write_bytes(b"")
        partial.rename(program)
    described, text = p4info.P4Info.FromString(info.read_bytes()), program.read_bytes()
    # p4c writes the P4Info before it removes unreachable tables. Its own tests load no P4Info.
    kept = {table["name"] for part in json.loads(text)["pipelines"] for table in part["tables"]}
    for table in [table for table in described.tables if table.preamble.name not in kept]:
        described.tables.remove(table)
    return described, text


@pytest.mark.parametrize("script", samples())
def test_a_sample_passes_or_is_refused_by_name(script, cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    output = compiled(script.with_suffix(".p4"), cache)
    if construct := REFUSED.get(script.stem.removesuffix("-bmv2")):
        with pytest.raises(UnsupportedError) as refusal:
            Script(*output)
        assert refusal.value.construct.startswith(construct)
    else:
        Script(*output).run(script.read_text())


@pytest.mark.parametrize(
    "wrong", ["", "expect 2 08", "expect 2 07 $", "expect 1 07", "expect 2 07\nexpect 2 07"]
)
def test_the_runner_notices_a_wrong_packet(wrong):
    program = Program(a=8).ingress(assign("h.a", 7), assign("std.egress_spec", 2))
    Script(program.info, program.bytes()).run("expect 2 07 A* $ # kept\npacket 0 00 aB")
    with pytest.raises(AssertionError, match="gave"):
        Script(program.info, program.bytes()).run(f"{wrong}\npacket 0 00 aB")
