"""The manual and `refute --help`."""

import pkgutil
import re
from pathlib import Path

from refute import cli
from tests.support.command import refute

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_manual_is_short():
    assert sum(len(page.read_text("utf-8").split()) for page in PAGES) <= 14_000


def test_every_link_leads_somewhere_and_every_page_is_linked():
    linked = set()
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked.add(target := (page.parent / path).resolve() if path else page)
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)
    assert linked >= {*PAGES[1:]}


def test_the_help_lists_every_command_in_a_group():
    groups = refute("--help").text.partition("Show this message and exit.")[2]
    commands = {module.name for module in pkgutil.iter_modules(cli.__path__) if not module.name.startswith("_")}
    assert sorted(re.findall(r"^  (\w+)  ", groups, re.M)) == sorted(commands)
    assert len(re.findall(r"^\w.*:$", groups, re.M)) == 4
