"""One point of a sweep: a scenario with other values, and policies with other parameters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from netsum_protocol.units import folded, match_name
from netsum_sim import contenders
from netsum_sim.contenders import Contender
from netsum_sim.errors import ScenarioError
from netsum_sim.scenario import Scenario, changed


@dataclass
class Entry:
    """A contender that is compared."""

    given: str
    """As the user has written it."""
    name: str
    """The same, but for FILE.py:Class it is the policy's own name, unless another has that."""
    contender: Contender

    def answers_to(self, text: str) -> bool:
        return folded(text) in map(folded, (self.given, self.name, self.given.rpartition(":")[2]))


def at(
    point: Mapping[str, str], scenario: Scenario, policies: Sequence[str]
) -> tuple[Scenario, list[Entry]]:
    """A key is the scenario's, or else POLICY.PARAMETER. Raises ScenarioError."""
    own = {key: value for key, value in point.items() if _is_the_scenarios(key)}
    scenario = changed(scenario, own)
    entries = [*_entries(scenario, policies or scenario.policies)]
    for key in (key for key in point if key not in own):
        policy, _, parameter = key.rpartition(".")
        named = [entry for entry in entries if policy and entry.answers_to(policy)]
        if not named:
            raise ScenarioError(_mistake(key, scenario, entries))
        for entry in named:
            entry.contender = _with(entry.contender, parameter, point[key])
    return scenario, entries


def _is_the_scenarios(key: str) -> bool:
    return ":" not in key and folded(key.partition(".")[0]) in Scenario.model_fields


def _entries(scenario: Scenario, policies: Sequence[str]) -> Iterator[Entry]:
    known = (*scenario.contenders, *contenders.BUILT_IN)
    found = {
        given: contenders.find(given, scenario.contenders)
        for given in (match_name(each, known) for each in policies)
    }
    names = [each.kind().name if ":" in given else given for given, each in found.items()]
    for (given, contender), name in zip(found.items(), names, strict=True):
        taken = names.count(name) > 1 or name in known
        yield Entry(given, given if taken else name, contender)


def _with(contender: Contender, parameter: str, value: str) -> Contender:
    parameter = match_name(parameter, contender.kind().model_fields)
    update: dict[str, object] = {"parameters": contender.parameters | {parameter: value}}
    # The contender's own reminder would replace the policy's.
    return contender.model_copy(
        update=update | {"reminder": None} if parameter == "reminder" else update
    )


def _mistake(key: str, scenario: Scenario, entries: Sequence[Entry]) -> str:
    policy, _, parameter = key.rpartition(".")
    compared = ", ".join(entry.name for entry in entries)
    meant = [f"{e.name}.{parameter}" for e in entries if folded(parameter) in _parameters(e)]
    advice = f"; write {' or '.join(meant)}" if meant else ""
    if policy:
        return f"{key}: {policy} is no key of the scenario, nor compared here ({compared}){advice}"
    if not meant:
        changed(scenario, {key: None})  # Its error names the nearest key.
    return f"{key}: a policy's parameter is swept as POLICY.PARAMETER{advice}"


def _parameters(entry: Entry) -> list[str]:
    return [*map(folded, entry.contender.kind().model_fields)]
