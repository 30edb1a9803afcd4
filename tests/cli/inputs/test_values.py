"""Quantities, names, flags and variables, as people type them."""

import argparse
import re
import sys
from pathlib import Path

import pytest

import netsum
from netsum import settings
from netsum.control import contact
from netsum_cli import main
from netsum_cli.commands import allreduce, top
from netsum_controller import InvalidError, policies
from netsum_protocol import units


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_rate, "94 Mbits/sec", 94e6),
        (units.parse_rate, "12.5 MBytes/sec", 1e8),
        (units.parse_time, "5\N{GREEK SMALL LETTER MU}s", 5e-6),
        (units.parse_time, "5\N{MICRO SIGN}s", 5e-6),
        (units.parse_time, "2 Min", 120),
        (units.parse_time, "1.5 seconds", 1.5),
        (units.parse_seconds, "2", 2),
        (units.parse_seconds, "500ms", 0.5),
        (units.parse_size, "1.000MB", 10**6),
    ],
)
def test_quantities(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (units.parse_size, "4.000", "whole number of bytes"),
        (units.parse_size, "1k\N{LATIN SMALL LETTER DOTLESS I}", "not a size"),
        (units.parse_probability, "0,5%", "Write a decimal point"),
        (units.parse_time, "5m", "not a time"),
        (units.parse_seconds, "nan", "not a number of seconds"),
    ],
)
def test_the_ambiguous_is_refused(parse, text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


def test_a_name_is_matched_only_if_one_fits():
    assert units.match_name(" ResNet_50", ["resnet-50", "vgg-16"]) == "resnet-50"
    assert units.match_name("AB", ["ab", "Ab"]) == "AB"
    assert policies.create("Static") == policies.Static()


def parsed(command, *words):
    parser = argparse.ArgumentParser()
    command.configure(parser)
    return parser.parse_args(words)


def test_flags():
    args = parsed(allreduce, "é b.npy", "--output=~/o.npy", "--op", "AVG", "--engine", "Scapy")
    assert (args.inputs, args.output) == ([Path("é b.npy")], Path.home() / "o.npy")
    assert (args.op, args.engine) == ("avg", "scapy")
    assert parsed(top, "--interval", "250ms").interval == 0.25


def test_a_loss_bound_in_percent(monkeypatch):
    monkeypatch.setenv("NETSUM_LOSS_BOUND", "1%")
    assert settings.loss_bound(None) == 0.01


@pytest.mark.parametrize("text", ["http://127.0.0.1:1", "NETSUM_CONTROLLER=127.0.0.1:1"])
def test_a_pasted_address_is_named(text):
    with pytest.raises(netsum.ControllerError, match="HOST:PORT"):
        contact.controller_address(text)


@pytest.fixture
def refusal(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main, "raise_on_signals", lambda: None)
    monkeypatch.delenv("NETSUM_CONTROLLER", raising=False)
    monkeypatch.setenv("NETSUM_RUNTIME_DIR", str(tmp_path / "registry"))
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["netsum", *words])
        assert main.main() == 2
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize("name", ["ENGINE", "PRECISION", "HIERARCHY", "LOSS_BOUND"])
def test_a_wrong_variable_is_named_once_before_any_worker(refusal, monkeypatch, name):
    monkeypatch.setenv(f"NETSUM_{name}", "lots")
    assert re.fullmatch(f"netsum: NETSUM_{name}.*'lots'\n", refusal("run", "-n", "2", "--", "true"))


@pytest.mark.parametrize("name", ["x" * 201, "a\tb", "caf\udce9"], ids=["long", "tab", "latin-1"])
def test_a_wrong_job_name_is_refused_before_any_worker(refusal, name):
    assert "printable characters" in refusal("run", "-n", "2", "--job", name, "--", "true")


def test_a_path_that_the_system_refuses_is_named(refusal):
    assert "File name too long" in refusal("up", "--web", "off", "--pipeline", "a" * 300)


def test_a_mistake_in_a_policy_file_is_named_with_its_line(tmp_path):
    path = tmp_path / "ma règle.py"
    path.write_text("\n\nclass Mine(Policy): ...\n")
    with pytest.raises(InvalidError, match=r"NameError.*\(ma règle.py, line 3\)"):
        policies.load(f"{path}:Mine")
    with pytest.raises(InvalidError, match=r"règle\.py:Class"):
        policies.create(str(path))


def test_too_many_switch_threads_are_refused(refusal):
    assert "1 to 16 threads, not 17" in refusal(
        "run", "-n", "1", "--switch-threads", "17", "--", "true"
    )
