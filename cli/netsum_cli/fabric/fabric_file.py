"""The file that tells `netsum controller` about its switch. docs/reference.md has the keys."""

import os
from pathlib import Path

import yaml
from pydantic import Field, model_validator

from netsum_cli.errors import UsageError
from netsum_cli.fabric.links import words_for
from netsum_controller import Fabric, SwitchConfig
from netsum_controller.policies.loading import anchored
from netsum_os.files import write_whole
from netsum_pipelines import DEFAULT_WORDS, P4INFO, PROGRAM, SHIPPED_WORDS, shipped
from netsum_protocol import yaml_files
from netsum_protocol.yaml_files import ErrorAt


class _Switch(SwitchConfig):
    """It may name a shipped build, whose files lie elsewhere on each machine."""

    words: int = DEFAULT_WORDS
    program: Path = Path()
    p4info: Path = Path()

    @model_validator(mode="after")
    def _names_one_build(self) -> "_Switch":
        if self.words not in SHIPPED_WORDS:
            raise ErrorAt(("words",), f"choose from {', '.join(map(str, SHIPPED_WORDS))}")
        given = self.model_fields_set & {"words", "program", "p4info"}
        if given not in (set(), {"words"}, {"program", "p4info"}):
            raise ValueError("give either words, or both program and p4info")
        return self

    def located(self, folder: Path, usual_words: int) -> "_Switch":
        if "program" in self.model_fields_set:
            program, p4info = (folder / os.path.expanduser(p) for p in (self.program, self.p4info))
        else:
            words = self.words if "words" in self.model_fields_set else usual_words
            program, p4info = shipped(words) / PROGRAM, shipped(words) / P4INFO
        return self.model_copy(update={"program": program, "p4info": p4info})


class FabricFile(Fabric):
    """A fabric as its file describes it."""

    switches: tuple[_Switch, ...]
    slots: int | None = Field(default=None, ge=0)
    policy: str | None = None


def _anchored(policy: str | None, folder: Path) -> str | None:
    return policy and anchored(policy, folder.absolute())


def read(path: Path) -> FabricFile:
    """Reads a fabric file. Paths in it are relative to it."""
    try:
        found = yaml_files.load(path, FabricFile)
    except yaml_files.FileError as error:
        raise UsageError(str(error)) from None
    words = words_for(found.switches[0].host)
    switches = tuple(switch.located(path.parent, words) for switch in found.switches)
    policy = _anchored(found.policy, path.parent)
    return found.model_copy(update={"switches": switches, "policy": policy})


def write(path: Path, switch: SwitchConfig, slots: int | None, policy: str | None) -> None:
    described = switch.model_dump(mode="json", exclude_none=True, exclude={"program", "p4info"})
    builds = {shipped(words) / PROGRAM: words for words in SHIPPED_WORDS}
    if switch.program in builds:
        described["words"] = builds[switch.program]
    else:
        described["program"] = str(switch.program.absolute())
        described["p4info"] = str(switch.p4info.absolute())
    described["ports"] = described.pop("ports")  # The long list goes last.
    values = {"slots": slots, "policy": _anchored(policy, Path()), "switches": [described]}
    given = {key: value for key, value in values.items() if value is not None}
    text = yaml.safe_dump(given, sort_keys=False, default_flow_style=None, allow_unicode=True)
    try:
        write_whole(path, text.encode())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
