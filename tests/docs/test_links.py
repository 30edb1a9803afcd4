"""Every link within the manual leads somewhere, and the README leads to every page."""

import re

import pytest
from docs.pages import MANUAL, PAGES, ROOT, prose


def links(text):
    targets = re.findall(r"\]\(([^)\s]+)\)", text)
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (ROOT / page).parent / path if path else ROOT / page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    assert [link for link in links(prose(page)) if not resolves(page, link)] == []


def test_a_missing_page_or_heading_does_not_resolve():
    assert resolves("README.md", "docs/policies.md#a-jobs-settings")
    assert not resolves("README.md", "docs/policies.md#no-such-heading")
    assert not resolves("README.md", "docs/no-such-page.md")


def test_the_readme_lists_every_page():
    table = prose("README.md").split("\n## Manual\n")[1]
    assert {link for link in links(table) if link.startswith("docs/")} == set(MANUAL[1:])
