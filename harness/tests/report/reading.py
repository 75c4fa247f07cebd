"""Read a page as text, without a browser."""

import html
import re

from refute.report import write_claim_report, write_index


def text(markup):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup, flags=re.S)).split())


def page(root, claim="demo", **options):
    return write_claim_report(root / "artifacts", claim, **options).read_text(encoding="utf-8")


def section(markup, name):
    return text(re.search(rf'<section id="{name}">(.*?)(<section id=|</main>)', markup, re.S)[1])


def answer(markup):
    """The page's first screen, after its link to the index."""
    return text(re.search(r"<h1>.*?</header>", markup, re.S)[0])


def index_rows(root):
    markup = write_index(root / "artifacts").read_text(encoding="utf-8")
    return {claim: text(row) for claim, row in re.findall(r'<tr data-claim="(.*?)">(.*?)</tr>', markup, re.S)}


def headline(markup, study="main"):
    return text(re.search(rf'<article class="verdict" data-study="{study}">(.*?)</article>', markup, re.S)[1])
