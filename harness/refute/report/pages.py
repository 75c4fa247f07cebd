"""Put the pages together and write them."""

import shlex
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

import refute
from refute.base.errors import ReceiptError
from refute.base.files import json_digest
from refute.rating.summary import figure_lines
from refute.receipts.runs import run_folders
from refute.receipts.store import Store
from refute.report import charts, language, plotting, saving, text
from refute.report.caveats import caveats
from refute.report.gallery import galleries
from refute.report.published import caution, comparisons
from refute.report.standings import Claim, read_claim
from refute.report.study import Study
from refute.rules.judge import worth_showing

REPORT, INDEX = "report.html", "index.html"
# Further studies get their verdict, rules, caveats and history, but no charts.
CHARTED_STUDIES = 8


def claims_with_runs(artifacts: Path) -> list[str]:
    return sorted(claim.name for claim in artifacts.glob("[!._]*/") if run_folders(artifacts, claim.name))


def write_claim_report(
    artifacts: Path, claim: str, *, images: bool = True, recheck: bool = False, root: Path | None = None
) -> Path:
    """`recheck` hashes every run anew and recomputes the verdicts that are shown from their scores.

    `root` is the project, if the artifacts are not directly in it.
    """
    if not run_folders(artifacts, claim):
        known = ", ".join(claims_with_runs(artifacts)) or "none"
        raise ReceiptError(f"{artifacts} holds no run of {claim}. Claims with runs: {known}.")
    return _publish(
        artifacts,
        artifacts / claim / REPORT,
        lambda: [read_claim(artifacts, claim, root or artifacts.parent, recheck=recheck)],
        lambda claims: _claim_page(artifacts, claims[0], images, recheck),
    )


def write_index(artifacts: Path, *, root: Path | None = None) -> Path:
    """Any claim's page that the index would contradict is written again first."""

    def read() -> list[Claim]:
        return [read_claim(artifacts, claim, root or artifacts.parent) for claim in claims_with_runs(artifacts)]

    def render(claims: list[Claim]) -> str:
        linked = {one.name: page.name for one in claims if (page := saving.find(artifacts / one.name / REPORT))}
        return _templates().get_template(INDEX).render(claims=claims, linked=linked)

    try:
        for claim in read():
            if (page := saving.find(artifacts / claim.name / REPORT)) and not saving.shows(page, _digest([claim])):
                # A page that was written without images, perhaps for their licence, stays without.
                write_claim_report(artifacts, claim.name, images=b'href="data:image/' in page.read_bytes(), root=root)
    finally:
        index = _publish(artifacts, artifacts / INDEX, read, render)
    return index


def fragment(template: str, **values: object) -> str:
    """For a notebook."""
    return _templates().get_template(template).render(values)


def _publish(
    artifacts: Path, path: Path, read: Callable[[], list[Claim]], render: Callable[[list[Claim]], str]
) -> Path:
    try:
        # Without the lock, a slower writer that saw fewer runs could overwrite this page.
        with Store.of(artifacts).lock("report"):
            claims = read()
            return saving.save(path, render(claims), _digest(claims))
    except BaseException:
        runs = None
        try:
            runs = _digest(read())
        finally:
            saving.retire(path, runs)
        raise


def _digest(claims: Iterable[Claim]) -> str:
    return json_digest([claim.digest for claim in claims])


def _claim_page(artifacts: Path, claim: Claim, images: bool, recheck: bool) -> str:
    opened = {one.study: Study.open(artifacts / one.runs[-1].folder) for one in claim.standings if one.summary}
    studies = list(opened.values())
    scored = [study for study in studies if study.is_scored]
    set_aside = {one.name for one in claim.standings if one.set_aside_by}
    pictured = sorted(scored, key=lambda study: study.name in set_aside) if images else []
    shown, pictures, unpictured = galleries(pictured, Store.of(artifacts))
    return (
        _templates()
        .get_template(REPORT)
        .render(
            claim=claim,
            standings=claim.standings,
            index=saving.name_of(artifacts / INDEX),
            opened=opened,
            studies=studies,
            charted=[study.name for study in scored[:CHARTED_STUDIES]],
            images=images,
            galleries=shown,
            pictures=pictures,
            unpictured=unpictured,
            comparisons={study.name: rows for study in studies if (rows := comparisons(study))},
            cautions={study.name: caution(study) for study in studies},
            ours=_shared(studies, lambda study: study.sealed.plan.ours.items()),
            caveats=_shared(studies, caveats),
            pins=_shared(studies, _pins),
            recheck=recheck,
        )
    )


def _shared[T: Hashable](studies: Sequence[Study], items_of: Callable[[Study], Iterable[T]]) -> dict[T, list[str]]:
    """Each item once, with the studies that it belongs to."""
    owners: dict[T, list[str]] = {}
    for study in studies:
        for item in dict.fromkeys(items_of(study)):
            owners.setdefault(item, []).append(study.name)
    return owners


def _pins(study: Study) -> list[tuple[str, str, str | None, tuple[tuple[str, str], ...]]]:
    weights = study.receipt.evidence.weights if study.receipt.evidence else {}
    return [(section, one.source, one.revision, tuple(one.files.items())) for section, one in weights.items()]


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("refute.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Folding constants costs more than it saves for a page that is rendered once.
        optimized=False,
    )
    filters = (
        shlex.quote,
        text.fixed,
        text.moment,
        text.number,
        text.plain,
        text.sentence,
        text.value_and_threshold,
        text.words,
    )
    templates.filters |= {function.__name__: function for function in filters}
    templates.globals |= {
        "version": refute.__version__,
        "rating_lines": figure_lines,
        "worth_showing": worth_showing,
        "frame": plotting,
        "samples": language.samples,
        "language_design": language.design,
        "charts": charts.charts,
        "breakdowns": charts.breakdowns,
    }
    return templates
