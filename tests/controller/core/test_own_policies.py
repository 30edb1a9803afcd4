"""A user's own policy, with the mistakes that people make in one."""

import sys

import pytest
from controller.core.rig import Rig
from pydantic import model_validator

from netsum_controller import policies
from netsum_controller.errors import InvalidError
from netsum_controller.policies import Policy, Range, Share

MISTAKES = {
    "called exit": lambda: sys.exit(3),
    "must return a Share": lambda: None,
    "a share is written": lambda: {"a": Share(Range(0, 32) for _ in "a")},
    "True or False": lambda: {"a": Share((Range(0, 32, hold="yes"),))},
}


class Mine(Policy):
    mistake: str = ""
    cap: int | None = None
    favoured: list[str] = []  # noqa: RUF012

    @model_validator(mode="after")
    def _check(self):
        if self.cap == 1:
            raise ValueError("too small")
        if self.cap == 2:
            raise KeyError("oops")
        return self

    def allocate(self, view):
        return MISTAKES[self.mistake]() if view.jobs else {}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_refused_or_warned_of_and_the_controller_goes_on(cause):
    rig = Rig(slots=64)
    rig.start("a")
    with pytest.raises(InvalidError, match=cause):
        rig.core.set_policy(Mine(mistake=cause), rig.now)
    assert rig.job("a").slots == 64
    rig = Rig(policy=Mine(mistake=cause), slots=64)
    rig.start("a")
    assert cause in rig.status().warnings[0]


@pytest.mark.parametrize("policy", [Mine(), Mine(mistake="None", cap=7, favoured=["a", "b c"])])
def test_parameters_are_taken_as_they_are_shown(policy):
    shown = {key: str(value) for key, value in policy}
    assert policies.create("mine", shown, {"mine": Mine}) == policy


@pytest.mark.parametrize(("cap", "cause"), [("1", "mine: Value error, too small"), ("2", "oops")])
def test_a_validators_refusal_names_its_cause(cap, cause):
    with pytest.raises(InvalidError, match=cause):
        policies.create("mine", {"cap": cap}, {"mine": Mine})
