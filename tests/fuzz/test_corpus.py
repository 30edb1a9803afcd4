"""The fuzzers' committed inputs, under AddressSanitizer and UndefinedBehaviorSanitizer."""

import os
import subprocess

import pytest
from fuzz import corpus, loader
from fuzz.targets import TARGETS, replay

BY_NAME = {target.name: target for target in TARGETS}


@pytest.fixture
def folder(tmp_path):
    asking = ["cc", "-print-file-name=libasan.so"]
    if not os.path.isabs(subprocess.run(asking, capture_output=True, text=True).stdout):
        pytest.skip("the C compiler has no libasan")
    return tmp_path


@pytest.mark.parametrize("name", BY_NAME)
def test_a_parser_survives_its_corpus(name, folder):
    target, inputs = BY_NAME[name], corpus.load(name)
    assert inputs
    replay(target.sources(), [*target.seeds(), *inputs], folder)


def test_the_loader_loads_or_refuses_each_program():
    outcomes = {loader.load(each) is None for each in corpus.load("loader")}
    assert outcomes == {True, False}


def test_a_loaded_program_survives_any_frame(folder):
    loader.run(loader.load(b""), folder)
