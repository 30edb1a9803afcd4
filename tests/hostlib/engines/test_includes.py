"""The native library's includes point one way."""

import posixpath
import re
from graphlib import TopologicalSorter

from netsum.native.build import library

LAYERS = ("", "codec", "calls", "engine", "io")
"""The folders, lowest first."""


def includes():
    """Pairs of a file and a header of the library that it includes."""
    sources = library().sources
    pairs = [
        (name, posixpath.normpath(posixpath.join(posixpath.dirname(name), header)))
        for name, text in sources.items()
        for header in re.findall(r'^#include "(.+)"', text, re.MULTILINE)
    ]
    assert pairs and all(header in sources for _, header in pairs)
    return pairs


def test_no_modules_include_each_other():
    """A source and its header are one module, so roles that call each other are a cycle too."""
    graph = TopologicalSorter()
    for name, header in includes():
        if name[:-2] != header[:-2]:
            graph.add(name[:-2], header[:-2])
    graph.prepare()  # raises CycleError, which lists the cycle


def test_no_folder_includes_a_higher_one():
    def layer(name):
        return LAYERS.index(posixpath.dirname(name).partition("/")[0])

    assert [(name, header) for name, header in includes() if layer(header) > layer(name)] == []
