"""The page in Chromium, served by a real controller."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from controller.web.stage import Fabric
from playwright.sync_api import expect
from support.ranks import ThreadedJob
from support.waiting import until

import netsum

expect.set_options(timeout=30_000)


@pytest.fixture
def page(browser):
    page = browser.new_page()
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    yield page
    page.close()
    assert not faults


def cell(page, name, column):
    row = page.locator("tr", has=page.get_by_title(name, exact=True))
    return row.locator(f'[data-column="{column}"]')


def test_it_shows_who_holds_the_slots_and_follows_changes(page, scene):
    asked, complaints = [], []
    page.on("request", lambda request: asked.append((request.method, request.url)))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(scene.url)

    lanes = page.locator(".lane")
    expect(lanes.locator(".job")).to_have_text([scene.odd_name, "urgent"])
    expect(page.locator("#odd")).to_have_count(0)
    expect(lanes.locator(".run")).to_have_text(
        [
            "priority 10, preemptible by urgent",
            "priority 10, its own",
            f"priority 100, shared with {scene.odd_name}",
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
    expect(cell(page, scene.odd_name, "Straggler")).to_have_text("rank 1")

    expect(page.locator("#throughput title")).to_have_count(0)
    scene.sum(scene.urgent)
    expect(page.locator("#throughput title")).to_have_text(["urgent"])

    scene.client.evict_job("urgent")
    expect(cell(page, "urgent", "State")).to_have_text("evicted")
    expect(lanes.locator(".run")).to_have_text(["priority 10, its own"])
    expect(page.locator("#log li", has_text="evicted")).to_have_count(1)
    scene.client.restore_job("urgent")
    expect(lanes.locator(".run")).to_have_count(3)

    assert all(method == "GET" and url.startswith(scene.url) for method, url in asked)
    assert not complaints


def test_it_counts_preemptions(page, scene):
    def contend():
        list(threads.map(scene.sum, (scene.odd, scene.urgent)))
        return scene.job(scene.odd_name).preempted > before

    page.goto(scene.url)
    expect(page.locator("#state")).to_have_text("Live")
    before = scene.job(scene.odd_name).preempted
    with ThreadPoolExecutor(2) as threads:
        until(contend)
    expect(page.locator("#preemptions title").first).to_have_text(scene.odd_name)
    preempted = scene.job(scene.odd_name).preempted
    expect(cell(page, scene.odd_name, "Preempted")).to_have_text(f"{preempted:,}")


def test_it_shows_a_job_that_waits_and_then_finishes(page, scene):
    page.goto(scene.url)
    with ThreadPoolExecutor(2) as threads:

        def rank(number):
            netsum.join("late", number, 2, scene.address).close()

        first = threads.submit(rank, 0)
        expect(page.locator("#waiting")).to_contain_text(re.compile("late.*rank 1"))
        rank(1)
        first.result()
    expect(page.locator("#waiting")).to_be_hidden()
    expect(cell(page, "late", "State")).to_have_text("finished")


def test_it_fits_a_phone_and_follows_the_colour_scheme(page, scene):
    page.goto(scene.url)
    with ThreadedJob(scene.address, 1, "w" * 100):
        expect(page.locator(".lane")).to_have_count(3)
        for width in (320, 800, 1100):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") == width
    for scheme, light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        ink, paper = page.locator("body").evaluate(
            "body => [getComputedStyle(body).color, getComputedStyle(body).backgroundColor]"
        )
        ink, paper = (sum(map(int, re.findall(r"\d+", rgb))) for rgb in (ink, paper))
        assert (paper - ink if light else ink - paper) > 500


def test_it_says_when_the_controller_is_gone_and_finds_the_next(page, cli):
    fabric = Fabric(cli, "--slots", 64)
    page.goto(fabric.url)
    expect(page.locator("#slots")).to_have_text("All 64 slots are free.")
    expect(page.locator("#jobs")).to_contain_text("No jobs yet")
    cli("policy", "set", "static")
    expect(page.locator("#log")).to_contain_text("static")

    fabric.stop()
    expect(page.locator("#state")).to_have_text("Disconnected")
    expect(page.locator("#gone")).to_contain_text("does not answer")

    fabric = Fabric(cli, "--slots", 0, *fabric.same_addresses())
    with ThreadedJob(fabric.address, 1, "next"):
        expect(page.locator("#log")).to_contain_text("next")
    expect(page.locator("#log")).not_to_contain_text("static")
    expect(page.locator("#gone")).to_be_hidden()
    expect(page.locator("#slots")).to_contain_text("no slots")


def test_behind_tls_it_takes_a_token_as_a_password_and_warns_of_a_lost_switch(browser, cli):
    switch = cli.start("switch", "--write-fabric", "fabric.yaml")
    switch.stdout.readline()
    fabric = Fabric(cli, "--fabric", "fabric.yaml", "--tls", "tls", command="controller")
    token = cli("token", "create", "--viewer", "--tls", "tls").stdout.strip()
    assert fabric.url.startswith("https://")
    credentials = {"username": "me", "password": token}
    with browser.new_context(ignore_https_errors=True) as stranger:
        assert stranger.request.get(fabric.url).status == 401
    with browser.new_context(ignore_https_errors=True, http_credentials=credentials) as context:
        page = context.new_page()
        page.goto(fabric.url)
        expect(page.locator("#state")).to_have_text("Live")
        expect(page.locator("#warnings")).to_be_hidden()
        switch.terminate()
        expect(page.locator("#warnings")).to_contain_text("switch")
