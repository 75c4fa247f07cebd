"""Read a page as text, without a browser."""

import html
import re

from refute.report import write_claim_report


def text(markup):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup, flags=re.S)).split())


def page(root, claim="demo", **options):
    return write_claim_report(root / "artifacts", claim, **options).read_text(encoding="utf-8")


def section(markup, name):
    return text(re.search(rf'<section id="{name}">(.*?)(<section id=|</main>)', markup, re.S)[1])


def headline(markup, study="main"):
    return text(re.search(rf'<article class="verdict" data-study="{study}">(.*?)</article>', markup, re.S)[1])
