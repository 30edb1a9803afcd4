"""netsum status, top and log."""

import json
import os
import pty
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from controller.web.stage import Fabric
from rich.console import Console
from support.ranks import ThreadedJob
from support.waiting import until

from netsum_cli.display.screen import Screen
from netsum_cli.display.tables import format_table


def test_status_names_the_straggler_and_the_evicted(scene):
    until(lambda: scene.job(scene.odd_name).straggler == 1)
    scene.client.evict_job("urgent")
    odd, urgent = scene.cli("status").stdout.splitlines()[-2:]
    scene.client.restore_job("urgent")
    assert odd.startswith(scene.odd_name)
    assert odd.endswith("running, rank 1 straggles")
    assert "evicted" in urgent
    assert "max_slots=32" in urgent


def test_top_in_a_pipe_prints_one_plain_report(scene):
    until(lambda: scene.job(scene.odd_name).straggler == 1)
    report = scene.cli("top", "--interval", 0.05).stdout
    assert report.count("policy preempt") == 1
    assert "\x1b" not in report
    assert f"{scene.odd_name}: running, rank 1 straggles" in report
    assert f"{scene.odd_name}  {'/' * 24}{'#' * 24}\n" in report
    assert f"{'=' * 24}{'.' * 24}\n" in report


def test_top_in_a_terminal_redraws_and_gives_the_screen_back(scene):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "netsum_cli", "top", "--interval", "0.1"],
        env=scene.cli.env | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"},
        stdout=theirs,
    )
    os.close(theirs)

    def read_until(text):
        seen = b""
        while text not in seen:
            seen += os.read(ours, 1 << 16)

    try:
        read_until(scene.odd_name.encode())
        with ThreadedJob(scene.address, 1, "newcomer"):
            read_until(b"newcomer")
        process.send_signal(signal.SIGINT)
        read_until(b"\x1b[?1049l")
        assert process.wait(30) == 0
    finally:
        process.kill()
        os.close(ours)


def test_top_measures_rates_and_keeps_the_busiest_jobs_on_screen(scene):
    update = next(iter(scene.client.watch()))

    def at(time, step):
        job = replace(update.status.jobs[0], reducer_chunks=0, straggler=None)
        jobs = [
            replace(job, name=f"job{n}", switch_chunks=1000 * n * step, preempted=2 * n * step)
            for n in range(51)
        ]
        return replace(update, time=time, status=replace(update.status, jobs=jobs))

    screen = Screen(scene.address)
    screen.add(at(10.0, 1))
    screen.add(at(12.0, 2))
    console = Console(width=80, height=24, color_system=None)
    with console.capture() as capture:
        console.print(screen)
    busiest = next(line for line in capture.get().splitlines() if line.startswith("job50"))
    assert busiest.split()[4:8] == ["36.0", "MB/s", "100.0%", "50"]
    assert "and 46 less busy" in capture.get()

    screen.add("no answer")
    assert "disconnected, and trying again: no answer" in screen.report()
    screen.add(at(20.0, 3))
    assert "disconnected" not in screen.report()
    assert "B/s" not in screen.report()


def test_log_prints_text_or_json_and_picks_a_job(scene):
    events = [json.loads(line) for line in scene.cli("log", "--json").stdout.splitlines()]
    assert [event["number"] for event in events] == list(range(1, len(events) + 1))
    wanted = [event["text"] for event in events if event["job"] == "urgent"]
    lines = scene.cli("log", "--job", "urgent").stdout.splitlines()
    assert [line.partition("job urgent: ")[2] for line in lines] == wanted
    assert 0 < len(wanted) < len(events)


def test_log_follows_through_a_restart(cli):
    fabric = Fabric(cli, "--slots", 8)
    log = cli.start("log", "--follow", "--json")
    events = map(json.loads, log.stdout)
    for name in ("before", "after"):
        with ThreadedJob(fabric.address, 1, name):
            assert any(event["job"] == name for event in events)
        if name == "before":
            fabric.stop()
            assert "waiting for it" in log.stderr.readline()
            fabric = Fabric(cli, "--slots", 8, *fabric.same_addresses())


@pytest.mark.parametrize("command", [["top"], ["log", "--follow"]])
def test_a_controller_that_never_answered_is_named(cli, dead_address, command):
    assert dead_address in cli(*command, "--controller", dead_address, status=2).stderr


def test_a_bad_interval_is_named(cli):
    assert "from 0.05 to 3600" in cli("top", "--interval", "nan", status=2).stderr


def test_wide_characters_keep_columns_straight():
    assert format_table(["job", "n"], [["訓練", 1]], "<>") == "job   n\n訓練  1"
