"""docs/reference.md has the code's limits, and docs/troubleshooting.md quotes its messages."""

import ast
import re

from support.paths import ROOT

from netsum_cli.scenario import limits
from netsum_controller import Pipeline
from netsum_controller.jobs import admission, settings
from netsum_controller.pool import pool, roster
from netsum_controller.server.access import tokens
from netsum_controller.switches import fabric
from netsum_pipelines import DEFAULT_WORDS, P4INFO, shipped
from netsum_protocol import launches, units, wire, yaml_files
from netsum_sim import scenario, simulation, study
from netsum_sim.trace import spec
from netsum_testbed import topology

LIMITS = (ROOT / "docs/reference.md").read_text(encoding="utf-8")


def test_every_limit_is_the_codes():
    build = Pipeline.load(shipped(DEFAULT_WORDS) / P4INFO)
    rows = re.findall(r"^\| (.+?) \| ([\d,]+) \|", LIMITS, re.MULTILINE)
    assert {what: int(most.replace(",", "")) for what, most in rows} == {
        "Ranks of a group, on one switch": wire.MAX_RANKS,
        "Ranks of a group, over several switches or with hierarchy": wire.MAX_WORLD_SIZE,
        "Racks of a group": wire.MAX_RACKS,
        "Characters in a job's or a group's name": launches.MAX_NAME,
        "Characters in the name of a token's team": tokens.MAX_TEAM,
        "Names or patterns of a token": tokens.MAX_PATTERNS,
        "Teams with settings": settings.MAX_STORED,
        "Names of jobs with settings": settings.MAX_STORED,
        "A team's groups that wait to start": admission.MAX_WAITING_GROUPS,
        "Ranks of those groups": admission.MAX_WAITING_RANKS,
        "Switches of a fabric": fabric.MAX_SWITCHES,
        "Switches or planes of a group's pool": pool.MAX_PLANES,
        "Lent switches, of all lenders": roster.MAX_LENT,
        "Lent switches, of jobs' hosts": roster.MAX_LENT - roster.KEPT_FOR_SPARES,
        "Slots": build.slots,
        "Groups, of all jobs": build.groups,
        "Groups over several racks": build.sizes["lanes"] // wire.LANES,
        "Ranks, of all groups": build.sizes["members"],
        "Hosts": build.sizes["hosts"] - 1,
        "Pages, of all rings": build.tracker_pages,
        "Hosts of a testbed": topology.MAX_HOSTS,
        "P4 switches of a testbed": topology.MAX_SWITCHES,
        "Frames a second, in a scenario on the testbed": limits.MAX_FRAMES,
        "Gigabytes of gradients, in a scenario on the testbed": limits.MAX_BYTES / 1e9,
        "Jobs of a scenario": scenario.Scenario.model_fields["jobs"].metadata[-1].le,
        "Jobs in a window of a trace": spec.MAX_REQUESTS,
        "Workers of a scenario": scenario.MAX_RANKS,
        "Tensors that a scenario sends": scenario.MAX_SENDS,
        "GiB of the largest tensors of all simulated workers": simulation.MAX_RESULT_BYTES >> 30,
        "Hosts of a simulated switch": wire.CPU_PORT,
        "Runs of one `netsum sim`": study.MAX_RUNS,
        "Bytes of a file": yaml_files.MAX_BYTES,
        "Levels of nesting": yaml_files.MAX_DEPTH,
        "Values of a file": yaml_files.MAX_VALUES,
    }
    assert Pipeline.load(shipped(64) / P4INFO).slots == 2 * build.slots


def test_every_example_of_a_unit_is_read():
    for kind in ("Size", "Rate", "Time", "Probability"):
        examples = re.findall("`(.+?)`", re.search(rf"\n\| {kind} \|(.+?)\|", LIMITS)[1])
        assert min(map(getattr(units, f"parse_{kind.lower()}"), examples)) > 0


def test_every_quoted_message_is_in_the_source():
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    cells = re.findall(r"^- (`.+?`(?:, `.+?`)*)", page, re.MULTILINE)
    quoted = [words for cell in cells for words in re.findall("`(.+?)`", cell)]
    texts = "\n".join(
        node.value
        for part in ("cli", "controller", "hostlib")
        for path in (ROOT / part).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    assert len(quoted) > 30
    assert [words for words in quoted if words not in texts] == []
