"""The manual's examples run, and its tables match the code."""

import re

import pytest
from controller.core.rig import Rig
from support.paths import ROOT

from netsum_controller.policies import BUILT_IN

POLICIES = (ROOT / "docs/policies.md").read_text(encoding="utf-8")


def test_the_example_policy_works():
    example = {}
    exec(re.search(r"```python\n(.*?)```", POLICIES, re.DOTALL)[1], example)
    rig = Rig(policy=example["Seniority"](), slots=1)
    old, young = rig.start("old"), rig.start("young")
    rig.send(young[0], 1)
    assert rig.summed(old, [2]) == rig.job("young").preempted == 1


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_parameter_is_listed_with_its_default(name):
    section = POLICIES.split(f"## `{name}`")[1].split("\n## ")[0]
    listed = dict(re.findall(r"^\| `(\w+)` \| (\S+) \|", section, re.MULTILINE))
    assert listed == {key: str(value) for key, value in BUILT_IN[name]()}
