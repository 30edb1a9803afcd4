"""A large pool, as the commands, the page and the metrics show it."""

import asyncio
import threading
from dataclasses import replace

import pytest
from controller.web.test_http import scrape
from rich.console import Console

from netsum.control.records import SwitchShare, Update, from_message
from netsum_cli.display.screen import Screen
from netsum_cli.display.switches import pool_table, share_table
from netsum_controller.server import web
from netsum_protocol.v1 import controller_pb2 as pb

ODD = '<b id="odd">[b]\x1b[2J\u202e' + "w" * 100


def large_pool():
    switches = [pb.SwitchState(name="switch", role="leaf", host="10.0.0.1", up=True)]
    for n in range(1, 200):
        role, job, share = ("spare", "", 0.008) if n < 100 else ("worker", "train", 0.002)
        switches.append(
            pb.SwitchState(
                name=f"node{n}", role=role, host=f"10.200.100.{n}", job=job, up=True, groups=1,
                share=share, bytes_per_second=share * 3e9,
            )
        )  # fmt: skip
    switches[150].name, switches[150].job, switches[150].slow = ODD, ODD, True
    switches[170].up, switches[170].problem = False, "it does not answer"
    jobs = [pb.Job(name=f"job{n}", world_size=100, settings={"weight": 1}) for n in range(3)]
    jobs[1].verdict.cause, jobs[1].verdict.text = "lossy_link", ODD
    jobs[2].verdict.cause, jobs[2].verdict.text = "healthy", "All is well."
    status = pb.Status(policy="fair", words=360, slots={"total": 64}, switches=switches, jobs=jobs)
    return pb.Update(time=1.0, status=status)


@pytest.fixture(scope="module")
def url():
    class Source:
        async def status_update(self, _):
            return large_pool()

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    server = asyncio.run_coroutine_threadsafe(web.serve(Source(), "127.0.0.1:0"), loop).result()
    yield server.url
    asyncio.run_coroutine_threadsafe(server.close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_status_puts_trouble_first_and_sums_up_the_rest():
    status = from_message(Update, large_pool()).status
    _, down, slow, *spares, rest = pool_table(status, 20).split("\n")
    assert " ".join(down.split()) == "node170 worker 10.200.100.170 train 0.2% 6.0 MB/s down"
    assert slow.endswith("slow")
    assert slow.isprintable()
    assert len(slow) < 110
    assert [line.split()[0] for line in spares] == [f"node{n}" for n in range(1, 19)]
    assert rest == "and 180 more, with a load of 2.5 GB/s: 180 up"
    assert len(pool_table(status, None).split("\n")) == 201
    assert not pool_table(replace(status, switches=status.switches[:1]), 20)


def test_a_job_shows_its_switches_if_it_has_a_pool():
    first = SwitchShare("", "a", "10.0.0.1", 1.0, 2e6, slow=False, silent=False)
    assert not share_table([first, replace(first, group="other")], 20)
    silent = replace(first, name="b", share=0.0, bytes_per_second=0.0, silent=True)
    assert share_table([first, silent], 20).split("\n") == [
        "switch  host       share      load  state",
        "b       10.0.0.1    0.0%     0 B/s  silent",
        "a       10.0.0.1  100.0%  2.0 MB/s  up",
    ]


@pytest.mark.parametrize("height", [24, 50])
def test_top_fits_jobs_and_switches_on_the_screen(height):
    screen = Screen("127.0.0.1:1")
    screen.add(from_message(Update, large_pool()))
    console = Console(width=80, height=height, color_system=None)
    with console.capture() as capture:
        console.print(screen)
    lines = capture.get().splitlines()
    assert height - 8 < len(lines) <= height
    assert any(line.startswith("job0") for line in lines)
    assert any(line.endswith("6.0 MB/s  slow") for line in lines)
    assert lines[-1].endswith(" up")


def test_metrics_have_every_switch(url):
    metrics = scrape(url)
    assert metrics["netsum_switch_share", "node7"] == 0.008
    assert metrics["netsum_switch_bytes_per_second", "node7"] == 24e6
    assert [key[1] for key, on in metrics.items() if key[0] == "netsum_switch_slow" and on] == [ODD]
    assert ("netsum_switch_info", "10.200.100.150", ODD, "worker", ODD) in metrics
