"""The properties notice when the compiled P4 or the engine is broken on purpose."""

import json
from dataclasses import replace

import pytest
from support.simulated import disturbances
from support.simulated.network import SECOND, Faults
from support.simulated.scenario import HARSH, Scenario, Trial
from support.simulated.switch import shipped_build

from netsum import native
from netsum.native.build import library

SCARCE = Scenario(jobs=(4, 3), slots=8)
LOSSY = replace(SCARCE, faults=HARSH)
SAME_SEQS = replace(SCARCE, first_seq=0)
OVERLAPPING = Scenario(jobs=(8, 4), slots=8, faults=Faults(duplication=0.3, reordering=0.3))
CORRUPTING = replace(SCARCE, faults=Faults(corruption=0.05))
FORGETFUL = Scenario(
    faults=Faults(duplication=0.5, reordering=0.5), disturbances=(disturbances.clear_tracker,) * 8
)


def without(operation, target):
    """Takes out of an action the primitives that write the target."""

    def edit(primitive):
        if primitive["op"] == operation and target in str(primitive["parameters"][0]["value"]):
            # Jumps count primitives, so its place is kept.
            unused = {"type": "field", "value": ["netsum", "rack_aux"]}
            return {"op": "assign", "parameters": [unused, unused]}
        return primitive

    return edit


# name: (action, edit, scenario, what must be noticed)
P4_MUTANTS = {
    "a duplicate does not spoil its slot": (
        "owner_spoil", without("register_write", "slot_owner"), FORGETFUL, "bad check",
    ),
    "another group's chunk does not spoil the slot": (
        "owner_confirm", without("register_write", "slot_owner"), SAME_SEQS, "bad check",
    ),
    "a victim leaves under the winner's bitmap": (
        "preempted", without("assign", "bitmap"), SCARCE, "bad check",
    ),
    "a close leaves the slot taken": (
        "tag_close", without("register_write", "tag_priority"), SCARCE, "leak",
    ),
    "a sweep leaves the slot taken": (
        "tag_clear", without("register_write", "tag_priority"), FORGETFUL, "leak",
    ),
}  # fmt: skip

# name: (file, text, replacement, scenario, what must be noticed)
ENGINE_MUTANTS = {
    "the reducer adds overlapping sums": (
        "engine/reducer.c", "!(s->bitmap & h->bitmap)", "s", OVERLAPPING, "wrong sum",
    ),
    "the reducer publishes early": (
        "engine/reducer.c", "s->bitmap == n->full &&", "s->bitmap >= n->full - 1 &&", SCARCE,
        "wrong sum|hang",
    ),
    "checks are ignored": (
        "engine/packets.c", "check_holds(h->check, check)", "check", CORRUPTING, "wrong sum",
    ),
    "a probe for a finished chunk is not answered": (
        "engine/reducer.c", "now >= result->quiet_until", "!now",
        LOSSY, "hang",
    ),
    "a result from an earlier lap of the ring is taken for this one's": (
        "engine/state.h", "(int32_t)(seq - seq_of(e, e->base))",
        "((seq - seq_of(e, e->base)) & (e->config.ring - 1))",
        replace(LOSSY, ring=2), "wrong sum|hang",
    ),
    "a rank leaves before its peers have their results": (
        "engine/peers.c", "p->base < e->base", "false", LOSSY, "failure",
    ),
}  # fmt: skip


@pytest.fixture
def scratch_builds(monkeypatch, tmp_path):
    """Mutants compile unoptimised, and stay out of the user's cache."""
    Trial(Scenario())  # the switch's runtime is loaded as shipped
    monkeypatch.setenv("NETSUM_CFLAGS", "-O0")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path


def assert_noticed(symptom, scenario, **mutant):
    """Within a few seeds, each of which passes without the mutant."""
    with pytest.raises(AssertionError, match=f"^({symptom}):"):
        for seed in range(8):
            seeded = replace(scenario, seed=seed)
            Trial(seeded, **mutant).verify(limit=10 * SECOND)
    Trial(seeded).verify(limit=10 * SECOND)


@pytest.mark.parametrize("name", P4_MUTANTS)
def test_a_broken_pipeline_is_noticed(name, scratch_builds):
    action_name, edit, scenario, symptom = P4_MUTANTS[name]
    build = shipped_build(scenario.words)
    program = json.loads(build.program)
    for action in program["actions"]:
        if action["name"].rpartition(".")[2] == action_name:
            action["primitives"] = [edit(primitive) for primitive in action["primitives"]]
    assert program != json.loads(build.program), "the mutation no longer applies"
    assert_noticed(symptom, scenario, build=replace(build, program=json.dumps(program).encode()))


@pytest.mark.parametrize("name", ENGINE_MUTANTS)
def test_a_broken_engine_is_noticed(name, scratch_builds):
    file, text, replacement, scenario, symptom = ENGINE_MUTANTS[name]
    shipped = library()
    sources = dict(shipped.sources)
    assert sources[file].count(text) == 1, "the mutation no longer applies"
    sources[file] = sources[file].replace(text, replacement)
    path = replace(shipped, sources=sources).build(scratch_builds)
    assert_noticed(symptom, scenario, lib=native.ffi.dlopen(str(path)))
