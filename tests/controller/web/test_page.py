"""The page in Chromium, served by real controllers."""

import contextlib
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from urllib.parse import urlsplit

import pytest
from controller.server.forwarding import forwarding, require_other_users
from controller.web.stage import Fabric, served, shell_variables
from controller.web.test_switches import ODD, url  # noqa: F401
from playwright.sync_api import expect
from support.ranks import ThreadedJob
from support.waiting import until

import netsum

expect.set_options(timeout=30_000)
PHONE = {"width": 360, "height": 640}
SEEDS = [f"llama3-8b-finetune-openwebtext-lr3e-4-seed{n}" for n in (1, 2)]


@pytest.fixture(scope="module")
def tab(browser):
    """Opening one costs more than most of these tests."""
    return browser.new_page(ignore_https_errors=True, permissions=["clipboard-read"])


@pytest.fixture
def page(tab):
    tab.set_viewport_size({"width": 1280, "height": 720})
    with heard(tab, "pageerror") as faults:
        yield tab
    tab.unroute_all()
    tab.emulate_media(color_scheme="light")
    assert not faults


@contextlib.contextmanager
def heard(page, event):
    found = []

    def note(each):
        found.append(each)

    page.on(event, note)
    yield found
    page.remove_listener(event, note)


@pytest.fixture(scope="module")
def spare(scene):
    process = scene.cli.start("switch", "--controller", scene.address)
    until(lambda: len(scene.client.status().switches) == 2, pause=0.2)
    return process


@pytest.fixture(scope="module", params=["one switch", "pool"])
def either(request, scene):
    """The scene, first as it is and then with a lent switch, which it keeps."""
    assert request.param == "pool" or len(scene.client.status().switches) == 1
    if request.param == "pool":
        request.getfixturevalue("spare")
    return scene


def look(page, scene):
    """For a test that needs no fresh page, since loading one is slow."""
    if page.url != scene.url:
        page.goto(scene.url)


def row(page, name, table="#jobs"):
    return page.locator(f"{table} tbody", has=page.locator("th").get_by_text(name, exact=True))


def cell(page, name, column, table="#jobs"):
    return row(page, name, table).locator(f'[data-column="{column}"]')


def figure(page, name):
    """One of the totals, and the note below it."""
    return page.locator("#totals > div", has=page.get_by_text(name, exact=True)).locator("dd")


def colour(page, name, within="#jobs"):
    mark = page.locator(f"{within} .job", has=page.get_by_text(name, exact=True)).first
    return mark.evaluate("mark => getComputedStyle(mark, '::before').backgroundColor")


def paste(page, cli):
    """Copies the page's commands with the keyboard, and runs them in an empty folder."""
    expect(page.locator("#welcome")).to_contain_text("netsum speeds up distributed training")
    expect(page.locator(".copy").first).to_be_visible()
    lines = []
    for button in page.locator(".copy").all():
        button.press("Enter")
        lines.append(page.evaluate("navigator.clipboard.readText()"))
    (cli.folder / "empty").mkdir()
    script = "\n".join(["cd empty", *lines])
    return cli.spawn(["sh", "-ec", script], **shell_variables(cli))


def assert_disconnected_stays_in_view(page):
    expect(page.locator("#state")).to_have_text("Disconnected")
    for size in (PHONE, {"width": 1280, "height": 400}):
        page.set_viewport_size(size)
        assert page.evaluate("scrollTo(0, 1e6), scrollY") > 100
        expect(page.locator("#gone")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.elementFromPoint(innerWidth / 2, 4).id") == "gone"
    expect(page.locator("#gone")).to_have_text(
        re.compile(r"^Disconnected\. This is how things stood on \d+ \w+ \d{4}, [\d:]{8}\.$")
    )


@pytest.fixture
def well_behaved(page, scene):
    """The page only reads, only from its own server, and the browser has no complaint."""
    page.goto("about:blank")
    with heard(page, "request") as asked, heard(page, "console") as complaints:
        yield
    assert {(each.method, each.url.startswith(scene.url)) for each in asked} == {("GET", True)}
    assert not complaints


def test_it_shows_who_holds_the_slots_and_follows_changes(page, scene, well_behaved):
    page.goto(scene.url)

    lanes = page.locator(".lane")
    expect(lanes.locator(".job")).to_have_text([scene.odd_name, "urgent"])
    expect(page.locator("#odd")).to_have_count(0)
    expect(lanes.locator("small")).to_have_text(
        [
            "32 slots at priority 10, preemptible by \u2068urgent\u2069; "
            "32 slots at priority 10, its own",
            f"32 slots at priority 100, shared with \u2068{scene.odd_name}\u2069",
        ]
    )
    looks = lanes.locator(".run").evaluate_all(
        """runs => runs.map(run => ({
            left: run.offsetLeft / run.parentNode.offsetWidth,
            width: run.offsetWidth / run.parentNode.offsetWidth,
            colour: getComputedStyle(run).borderColor,
            pattern: getComputedStyle(run).backgroundImage.split("(")[0],
        }))"""
    )
    assert [look["left"] for look in looks] == pytest.approx([0, 0.5, 0], abs=0.01)
    assert [look["width"] for look in looks] == pytest.approx([0.5] * 3, abs=0.01)
    assert looks[0]["colour"] == looks[1]["colour"] != looks[2]["colour"]
    assert len({look["pattern"] for look in looks}) == 3

    scene.client.evict_job("urgent")
    expect(cell(page, "urgent", "Slots")).to_have_text("evicted")
    expect(lanes.locator("small")).to_have_text(
        ["64 slots at priority 10, its own", "Evicted: its reducers do its sums"]
    )
    assert (
        lanes.locator(".run").evaluate("run => run.offsetWidth / run.parentNode.offsetWidth") == 1
    )
    actor = next(iter(scene.client.watch())).events[-1].actor
    expect(page.locator("#log li", has_text="evicted").locator("small")).to_have_text(f"by {actor}")
    scene.client.restore_job("urgent")
    expect(lanes.locator(".run")).to_have_count(3)


def test_it_gives_the_controllers_verdict(page, scene):
    scene.straggle()
    look(page, scene)
    shown = row(page, scene.odd_name).locator(".verdict")
    until(
        lambda: shown.text_content() == f"slow rank{scene.job(scene.odd_name).verdict.text}",
        pause=0.2,
    )


def test_charts_have_a_key_that_the_keyboard_works(page, scene, either):
    def contend():
        list(threads.map(scene.sum, (scene.odd, scene.urgent)))
        return scene.job(scene.odd_name).preempted > before

    page.goto(scene.url)
    expect(figure(page, "Throughput")).to_have_text(["0 B/s", "idle"])
    expect(page.locator("#throughput")).to_contain_text("None since")
    before = scene.job(scene.odd_name).preempted
    with ThreadPoolExecutor(2) as threads:
        until(contend)
    expect(page.locator("#preemptions .key")).to_contain_text(scene.odd_name)
    preempted = scene.job(scene.odd_name).preempted
    expect(cell(page, scene.odd_name, "Preempted")).to_have_text(f"{preempted:,}")

    drawn = page.locator('#throughput .layer:not([d=""])')
    expect(drawn).to_have_count(2)
    key = page.locator("#throughput").get_by_role("button", name="urgent")
    key.press("Enter")
    expect(drawn).to_have_count(1)
    marks = {colour(page, "urgent", within) for within in ("#jobs", "#slots", "#throughput")}
    assert marks == {drawn.evaluate("layer => getComputedStyle(layer).fill")}
    now = page.locator("#throughput .x")
    expect(now).not_to_have_text(now.text_content())
    expect(key).to_be_focused()


def test_it_shows_a_job_that_waits_and_then_finishes(page, scene):
    look(page, scene)
    with ThreadPoolExecutor(2) as threads:

        def rank(number):
            netsum.join("late", number, 2, scene.address).close()

        first = threads.submit(rank, 0)
        expect(page.locator("#waiting")).to_contain_text(re.compile("late.*rank 1"))
        rank(1)
        first.result()
    expect(page.locator("#waiting")).to_be_hidden()
    expect(cell(page, "late", "Result", "#ended")).to_have_text("finished")


def test_it_shows_teams_and_the_policys_parameters(page, scene, monkeypatch):
    look(page, scene)
    expect(page.locator("#state")).to_have_text("Live")
    expect(page.get_by_role("heading", name="Teams")).to_be_hidden()
    scene.client.tune_policy({"hysteresis": 7})
    scene.client.update_team("red", {"weight": 2.5, "max_slots": 16, "max_priority": 90})
    monkeypatch.setenv("NETSUM_TEAM", "red")
    with ThreadedJob(scene.address, 1, "member"):
        expect(cell(page, "member", "Team")).to_have_text("red")
        expect(row(page, "red", "#teams").locator("td")).to_have_text(
            ["2.5", "1", str(scene.job("member").slots), "16", "1", "none", "90"]
        )
    expect(page.locator("header")).to_contain_text("hysteresis=7")


def test_it_fits_a_phone_and_follows_the_colour_scheme(page, scene):
    look(page, scene)
    with ThreadedJob(scene.address, 1, name := "two  spaces" + "w" * 189):
        assert page.locator(".lane bdi", has_text="www").inner_text() == name
        for width in (320, 800, 1160):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") == width
    for scheme, light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        ink, paper = page.locator("body").evaluate(
            "body => [getComputedStyle(body).color, getComputedStyle(body).backgroundColor]"
        )
        ink, paper = (sum(map(int, re.findall(r"\d+", rgb))) for rgb in (ink, paper))
        assert (paper - ink if light else ink - paper) > 500


def test_jobs_keep_their_names_and_colours_and_a_failure_stays(page, either):
    look(page, either)
    page.set_viewport_size(PHONE)
    given = either.client.get_policy().parameters
    expect(page.locator("header li")).to_have_text([f"{k}={v}" for k, v in sorted(given.items())])
    began = int(time.time())
    with pytest.raises(OSError), netsum.join(f"doomed{began}", 0, 1, either.address):
        raise OSError("<b id='odd'>no room</b>")
    with ThreadedJob(either.address, 1, SEEDS[1]):
        with ThreadedJob(either.address, 1, SEEDS[0]):
            expect(page.locator(".lane .job", has_text="seed")).to_have_count(2)
            # The last letter of a name is what a finger would touch there.
            for name in page.locator(":is(#jobs, #slots) .job bdi", has_text="seed").all():
                assert name.evaluate(
                    """name => {
                        name.scrollIntoView({block: "center"});
                        const last = new Range(), text = name.firstChild;
                        last.setStart(text, text.length - 1), last.setEnd(text, text.length);
                        const {x, y, width, height} = last.getBoundingClientRect();
                        return document.elementFromPoint(x + width / 2, y + height / 2) === name;
                    }"""
                )
            before = [colour(page, name) for name in (*SEEDS, "urgent", either.odd_name)]
            assert len(set(before)) == 4
        page.reload()
        expect(row(page, SEEDS[0], "#ended").first).to_be_visible()
        assert colour(page, SEEDS[0], "#ended") == before[0]
        assert colour(page, SEEDS[1], "#jobs") == before[1]
    for number in range(6):
        netsum.join(f"later{number}", 0, 1, either.address).close()

    expect(page.locator("#ended th .job").first).to_have_text("later5")
    doomed = next(job for job in either.client.status().recent if job.name == f"doomed{began}")
    expect(row(page, doomed.name, "#ended").locator(".verdict")).to_contain_text(doomed.failure)
    assert "no room" in doomed.failure
    expect(page.locator("#odd")).to_have_count(0)
    for column, when in (("Started", doomed.started), ("Ended", doomed.ended)):
        at = datetime.fromtimestamp(when)
        expect(cell(page, doomed.name, column, "#ended")).to_have_text(
            re.compile(f"^{at.day} {at:%b}t? {at:%Y, %H:%M:%S}$")
        )
    expect(row(page, "later0", "#ended")).to_have_count(0)
    page.get_by_role("button", name="more that finished").press("Enter")
    expect(row(page, "later0", "#ended").first).to_be_visible()


def test_a_pool_with_a_silent_switch_is_not_called_idle(page, scene, spare):
    look(page, scene)
    expect(page.locator("#pool")).to_have_text("2 in all, 1 spare")
    expect(figure(page, "Throughput")).to_have_text(["0 B/s", "idle"])
    spare.send_signal(signal.SIGSTOP)
    try:
        expect(figure(page, "Throughput")).to_have_text(["unknown", "a switch's counts are late"])
    finally:
        spare.send_signal(signal.SIGCONT)
    expect(figure(page, "Throughput")).to_have_text(["0 B/s", "idle"])


def test_its_command_starts_a_job_and_it_says_what_the_end_of_up_means(page, cli):
    fabric = Fabric(cli, "--slots", 64)
    page.goto(fabric.url)
    job = paste(page, cli)
    expect(page.locator("#throughput .key")).to_contain_text("example")
    assert "were right" in job.stdout.read(), job.stderr.read()
    assert job.wait(30) == 0
    expect(page.locator("#welcome")).to_be_visible()

    with contextlib.suppress(netsum.Error), ThreadedJob(fabric.address, 1, "cut off"):
        expect(row(page, "cut off")).to_be_visible()
        expect(page.locator("#welcome")).to_be_hidden()
        fabric.stop()
        assert_disconnected_stays_in_view(page)
        expect(page.locator("#reason")).to_contain_text("If it has stopped, so has its switch")

    with (
        served(0, listen=fabric.address, web=urlsplit(fabric.url).netloc),
        ThreadedJob(fabric.address, 1, "next"),
    ):
        expect(page.locator("#log")).to_contain_text("next")
        expect(page.locator("#slots")).to_contain_text("no slots")
        expect(page.locator("#log")).not_to_contain_text("example")
        expect(page.locator("#gone")).to_be_hidden()


def loopback_name():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return "localhost"
    return "[::1]"


def test_on_a_pool_behind_tls_its_commands_work_and_it_knows_what_it_has_lost(page, cli):
    switch = cli.start("switch", "--write-fabric", "fabric.yaml")
    switch.stdout.readline()
    tls, name = "the lab's $tls; $(false) `false` \"", loopback_name()
    flags = "--fabric", "fabric.yaml", "--tls", tls, "--listen", f"{name}:0"
    fabric = Fabric(cli, *flags, command="controller")
    lend = shlex.split((cli.folder / tls / "lend").read_text())
    trust = {"NETSUM_CA": f"{tls}/ca.pem", "NETSUM_TOKEN": lend[0].partition("=")[2]}
    cli.start(*lend[2:], **trust)
    token = cli("token", "create", "--viewer", "--tls", tls).stdout.strip()
    assert page.request.get(fabric.url).status == 401
    page.goto(fabric.url.replace("https://", f"https://me:{token}@"))
    expect(page.locator("#pool")).to_have_text("2 in all, 1 spare")
    expect(page.locator("#warnings")).to_be_hidden()
    expect(page.locator("#welcome")).to_contain_text(fabric.address)
    assert "netsum_" not in page.content()

    job = paste(page, cli)
    expect(row(page, "example")).to_be_visible()
    fabric.process.send_signal(signal.SIGSTOP)
    assert_disconnected_stays_in_view(page)
    expect(page.locator("#reason")).to_contain_text("running jobs can go on")
    assert "were right" in job.stdout.readline()
    fabric.process.send_signal(signal.SIGCONT)

    expect(figure(page, "Throughput")).to_have_text(["0 B/s", "idle"])
    switch.terminate()
    expect(page.locator("#warnings")).to_contain_text("switch")
    expect(figure(page, "Throughput")).to_have_text(["unknown", "a switch is down"])
    expect(figure(page, "Slots allocated").last).to_have_text("use unknown")


def test_on_a_testbed_its_command_is_for_the_prompt(page, cli, mininet):
    command = [sys.executable, "-m", "netsum_cli", "testbed", "--switch=embedded", "star:2"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    testbed = subprocess.Popen(
        command, cwd=cli.folder, env=cli.env | shell_variables(cli), text=True, **pipes
    )
    cli.started.append(testbed)
    found = (re.search(r"live page is at (\S+)", line) for line in testbed.stderr)
    page.goto(next(filter(None, found))[1])
    expect(page.locator("#welcome")).to_contain_text("at the testbed's prompt")
    print(page.locator("#welcome code").text_content(), file=testbed.stdin, flush=True)
    expect(page.locator("#throughput .key")).to_contain_text("example")
    testbed.communicate("exit\n", timeout=60)


def test_a_viewer_is_told_that_they_may_not_run_jobs(page):
    viewer = 61003
    require_other_users(viewer)
    with (
        served(8, allow_viewers=(str(viewer),)) as controller,
        forwarding(urlsplit(controller.web_url).netloc, viewer) as theirs,
    ):
        page.goto(f"http://{theirs.address}/")
        expect(page.locator("#welcome")).to_contain_text("You may look, but not run jobs")
        page.goto(controller.web_url)
        expect(page.locator("#first-job p")).to_have_text(re.compile("^To try it"))


def test_it_lists_every_switch_of_a_large_pool_and_fits_a_phone(page, url):  # noqa: F811
    page.goto(url)
    rows = page.locator("#switches li")
    expect(rows).to_have_count(200)
    expect(page.locator("#pool")).to_have_text("200 in all, 99 spare, 1 slow, 1 down")
    expect(rows.first).to_contain_text("it does not answer")
    expect(rows.first.locator(".load")).to_have_text("\u2013")
    assert rows.nth(1).locator("bdi").first.text_content() == ODD
    expect(page.locator(".verdict")).to_have_text([f"lossy link{ODD}", "All is well."])
    expect(page.locator("#odd")).to_have_count(0)
    expect(rows.nth(2).locator("> *")).to_have_text(
        ["node1", "spare on 10.200.100.1", "0.8% share", "24 MB/s", "up"]
    )
    for width in (320, 800, 1100):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("#switches").evaluate("e => e.scrollWidth <= e.clientWidth")
        assert page.locator("#switches").bounding_box()["height"] < 700

    # This controller has said nothing of its switch, so the page says nothing of its jobs.
    page.route("**/update*", lambda route: route.abort())
    expect(page.locator("#reason")).to_contain_text("does not answer")
    expect(page.locator("#reason")).not_to_contain_text("jobs")
