"""netsum status, top and log, and that they agree with job show, the page and the metrics."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from controller.web.stage import served
from controller.web.test_http import ask, scrape
from rich.console import Console
from support.ranks import ThreadedJob

import netsum
from netsum.control.records import Verdict
from netsum_cli.display.screen import Screen
from netsum_cli.display.tables import format_table, short_names

FIGURES = re.compile(r"(?<!rank )(?<![0-9.,])[0-9][0-9.,]*")


def test_status_names_the_straggler_and_the_evicted(scene):
    scene.straggle()
    scene.client.evict_job("urgent")
    odd, urgent = scene.cli("status").stdout.splitlines()[-2:]
    scene.client.restore_job("urgent")
    assert odd.startswith(scene.odd_name)
    assert "running: rank 1 " in odd
    assert "evicted" in urgent
    assert "max_slots=32" in urgent


def test_top_in_a_pipe_prints_one_plain_report(scene):
    scene.straggle()
    report = scene.cli("top", "--interval", 0.05).stdout
    assert report.count("policy preempt") == 1
    assert "\x1b" not in report
    assert f"{scene.odd_name}: running: rank 1 " in report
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

    def at(seconds, step):
        job = replace(update.status.jobs[0], reducer_chunks=0, verdict=Verdict())
        jobs = [
            replace(job, name=f"job{n}", switch_chunks=1000 * n * step, preempted=2 * n * step)
            for n in range(51)
        ]
        return replace(update, time=seconds, status=replace(update.status, jobs=jobs))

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
    mine = [event for event in events if event["job"] == "urgent"]
    wanted = [e["text"] + (e["actor"] and f" ({e['actor']})") for e in mine]
    lines = scene.cli("log", "--job", "urgent").stdout.splitlines()
    assert [line.partition("job urgent: ")[2] for line in lines] == wanted
    assert 0 < len(wanted) < len(events)


def test_log_follows_through_a_restart(cli):
    with served(8) as fabric, ThreadedJob(fabric.address, 1, "before"):
        log = cli.start("log", "--follow", "--json", "--controller", fabric.address)
        events = map(json.loads, log.stdout)
        assert any(event["job"] == "before" for event in events)
    assert "waiting for it" in log.stderr.readline()
    with served(8, listen=fabric.address), ThreadedJob(fabric.address, 1, "after"):
        assert any(event["job"] == "after" for event in events)


@pytest.mark.parametrize("command", [["top"], ["log", "--follow"]])
def test_a_controller_that_never_answered_is_named(cli, dead_address, command):
    assert dead_address in cli(*command, "--controller", dead_address, status=2).stderr


def test_a_bad_interval_is_named(cli):
    assert "from 0.05 to 3600" in cli("top", "--interval", "nan", status=2).stderr


def test_wide_characters_keep_columns_straight():
    assert format_table(["job", "n"], [["訓練", 1]], "<>") == "job   n\n訓練  1"


@pytest.mark.parametrize(
    "ends",
    [
        ["lr3e-4-seed1", "lr3e-4-seed2"],
        ["lr3e-4-with-warmup-seed1", "lr1e-4-with-warmup-seed1"],
        [
            "a-openwebtext-tokens-1-with-warmup",
            "a-openwebtext-tokens-2-with-warmup",
            "b-with-warmup",
        ],
    ],
)
def test_long_names_stay_distinct(ends):
    names = [f"llama3-8b-finetune-{end}" for end in ends]
    short = short_names(names, 18)
    assert len(set(short.values())) == len(names)
    assert len(short[names[-1]]) <= 18


def shown(scene, name):
    """What each display says of the job, without figures, which move on between two commands."""
    commands = (["job", "show", name], ["job", "list"], ["status"], ["top", "--interval", 0.05])
    texts = [scene.cli(*words).stdout for words in commands]
    status = json.loads(ask(f"{scene.url}update")[2])["status"]
    texts += [j["verdict"]["text"] for j in status["jobs"] + status["recent"] if j["name"] == name]
    assert len(texts) == len(commands) + 1
    return texts


def assert_agree(scene, name, cause, rank):
    verdict, texts = scene.client.job(name).job.verdict, shown(scene, name)
    assert (verdict.cause, verdict.rank) == (cause, rank)
    for text in texts:
        assert FIGURES.sub("N", verdict.text) in FIGURES.sub("N", text)
    labels = name, cause, str(rank), verdict.host, verdict.switch, verdict.rival
    assert [
        sorted(key[1:])
        for key in scrape(scene.url)
        if key[0] == "netsum_job_verdict_info" and name in key
    ] == [sorted(labels)]
    return texts


def test_the_commands_the_page_and_the_metrics_agree_on_a_slow_job(scene):
    scene.straggle()
    assert_agree(scene, scene.odd_name, "slow_rank", 1)


def test_a_failed_job_stays_in_view_with_its_team_and_date(scene, monkeypatch):
    monkeypatch.setenv("NETSUM_TEAM", "red")
    scene.client.update_team("red", {"max_slots": 0})
    with pytest.raises(ValueError), netsum.join("crash", 0, 1, scene.address):
        raise ValueError("<b>no\ndata")
    for number in range(6):
        with ThreadedJob(scene.address, 1, f"later {number}"):
            metrics = scrape(scene.url)
    show, listing, status, top, _ = assert_agree(scene, "crash", "failed", 0)
    day = time.strftime("%Y-%m-%d %H:%M", time.localtime(scene.client.job("crash").job.ended))
    for text in (listing, status):
        assert re.search(
            rf"^crash +red .* {day}:.. +failed: rank 0: ValueError: <b>no d", text, re.M
        )
    assert re.search(r"^team +red$", show, re.M) and day in show and day in top
    assert "later 0" not in status and "more that have ended" in status
    assert metrics["netsum_job_failed", "crash"] == metrics["netsum_job_info", "crash", "red"] == 1
    assert (metrics["netsum_team_jobs", "red"], metrics["netsum_team_max_slots", "red"]) == (1, 0)
    assert ("netsum_team_weight", "red") not in metrics
    for key, value in scene.client.get_policy().parameters.items():
        assert f"{key}={value}" in status and f"{key}={value}" in top
        assert metrics["netsum_policy_parameter_info", key, value] == 1
