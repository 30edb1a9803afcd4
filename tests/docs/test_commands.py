"""The commands and flags that the manual shows exist. They are parsed, not run."""

import argparse
import itertools
import re
import shlex

import pytest
from docs.pages import PAGES, ROOT, blocks, prose

from netsum_cli.commands import COMMANDS
from netsum_cli.main import _parser

SHELLS = ("sh", "bash", "console", "")
# A prompt, variables and a folder may come before the command.
NETSUM = re.compile(r"^ *(?:\$ )?(?:\w+=\S+ )*(?:\S*/)?netsum +(\S.*)", re.MULTILINE)


def typed(page):
    """The arguments of each netsum command in the page's shell blocks."""
    script = "".join(blocks(page, *SHELLS)).replace("\\\n", " ")
    for line in NETSUM.findall(script):
        words = shlex.split(line, comments=True)
        yield list(itertools.takewhile(lambda word: not re.match(r"[&|;]|\d?>", word), words))


def quoted(page):
    return re.findall(r"`([^`]+)`", prose(page))


def flags(parser):
    found = set()
    for action in parser._actions:
        found.update(action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            found.update(*map(flags, action.choices.values()))
    return found


@pytest.fixture(scope="module")
def parsers():
    return {name: _parser(name) for name in COMMANDS}


@pytest.mark.parametrize(
    "arguments", [words for page in PAGES for words in typed(page)], ids=" ".join
)
def test_a_command_in_a_block_parses(parsers, arguments):
    parsed = parsers.get(arguments[0], _parser(None)).parse_args(arguments)
    assert parsed.version or parsed.execute


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_prose_have_their_flags(parsers, page):
    """These are often fragments, with placeholders, so only the names are checked."""
    for span in quoted(page):
        if match := re.match(r"netsum ([a-z]+)(?: |$)", span):
            assert match[1] in COMMANDS, span
            own = re.split(r"[ \[]-- ", span)[0]
            assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", own)) <= flags(parsers[match[1]]), (
                span
            )


@pytest.mark.parametrize("page", ["reference", "simulator", "testbed"])
def test_flags_in_tables_exist(parsers, page):
    cells = re.findall(r"^\| (`--.*?) \|", prose(f"docs/{page}.md"), re.MULTILINE)
    listed = set(re.findall(r"`(--[a-z][\w-]*)", " ".join(cells)))
    assert listed and listed <= set().union(*map(flags, parsers.values()))


def test_the_reference_names_every_command():
    assert {f"netsum {name}" for name in COMMANDS} <= {
        " ".join(span.split()[:2]) for span in quoted("docs/reference.md")
    }


@pytest.mark.parametrize("page", PAGES)
def test_make_targets_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    lines = "\n".join([*blocks(page, *SHELLS), *quoted(page)])
    assert set(re.findall(r"^(?:sudo )?make ([a-z][\w-]*)", lines, re.MULTILINE)) <= set(targets)
