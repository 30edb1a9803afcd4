"""Atheris on the loader. The arguments are libFuzzer's."""

import sys

import atheris

with atheris.instrument_imports(include=["netsum_softswitch"]):
    from fuzz import loader


def test_one_input(data):
    loader.load(data)


if __name__ == "__main__":
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
