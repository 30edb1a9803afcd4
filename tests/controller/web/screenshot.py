"""Retakes the README's picture of the page, with three real jobs. Run it with `make screenshot`."""

import contextlib
import sys
import tempfile
from pathlib import Path

from controller.web.stage import Fabric, chromium
from playwright.sync_api import expect
from support.terminal import Terminal

WORKER = """
    import sys, time, numpy as np, netsum
    elements, remaining, compute, slow_rank = map(float, sys.argv[1:])
    with netsum.join(remaining_time=remaining, comm_ratio=1) as group:
        gradient = np.random.default_rng(group.rank).random(int(elements), np.float32)
        while True:
            time.sleep(compute * (3 if group.rank == slow_rank else 1))
            group.all_reduce(gradient, op="avg")
"""


def main(path):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Terminal(Path(folder))) as cli,
        chromium() as browser,
    ):
        fabric = Fabric(cli, "--slots", 256)
        cli.env["NETSUM_CONTROLLER"] = fabric.address
        worker = cli.script(WORKER)
        page = browser.new_page(viewport={"width": 1200, "height": 800})

        def start(name, ranks, *arguments):
            running = page.locator("#jobs th", has_text=name)
            cli.start("run", "-n", ranks, "--job", name, "--", worker, *arguments)
            expect(running).to_be_visible(timeout=60_000)

        page.goto(fabric.url)
        start("pretrain", 3, 1e6, 36_000, 0.2, -1)
        start("ranker", 2, 5e5, 3_600, 0.1, 1)
        page.reload()  # The charts start here, and hold 30 seconds before they widen.
        page.wait_for_timeout(6_000)
        start("finetune", 2, 5e5, 60, 0.15, -1)
        cli("job", "set", "finetune", "max_slots=128")
        elapsed = page.evaluate("performance.now()")
        page.wait_for_timeout(max(29_000 - elapsed, 5_000))
        page.screenshot(path=path, full_page=True)


if __name__ == "__main__":
    main(sys.argv[1])
