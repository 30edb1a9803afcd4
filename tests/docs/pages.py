"""The manual's pages, cut into prose and fenced blocks, and a way to run a block."""

import re

from support.paths import ROOT

MANUAL = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
NOTES = [
    f"{folder}/README.md"
    for folder in (
        "benchmarks",
        "controller",
        "hostlib/netsum/local",
        "hostlib/netsum/native",
        "model",
        "p4src",
        "softswitch",
    )
]
"""The pages that stand beside their code."""
PAGES = [*MANUAL, *NOTES]

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


def _text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return _FENCED.sub("", _text(page))


def blocks(page, *languages):
    return [code for language, code in _FENCED.findall(_text(page)) if language in languages]


def example(page, containing=""):
    (code,) = [block for block in blocks(page, "python") if containing in block]
    return code


def run(code, **given):
    """The names that the code leaves, with the values of each `print` under "printed"."""
    printed = []
    names = given | {"printed": printed, "print": lambda *values: printed.append(values)}
    exec(code, names)
    return names
