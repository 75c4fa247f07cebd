"""Run a claim in this process, without pytest."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from refute.api.conclusions import Conclusion, claim_answer, seniority, set_aside_by, write_receipt, write_report
from refute.api.results import Result, Study, by_own_name
from refute.api.studies import problem_of, require_needed, run_study
from refute.authoring.selection import select
from refute.base import project
from refute.base.errors import Awaiting, RefuteError
from refute.base.project import Where, given_path
from refute.compute.sessions import Sessions
from refute.compute.settings import Settings
from refute.plan.reading import read_plan
from refute.plan.sealing import open_sealed
from refute.receipts.schema import RECEIPT, SCORES
from refute.receipts.store import Store
from refute.verdict import Judgement, Verdict


def run(
    name: Where,
    *,
    device: str | None = None,
    artifacts: Where | None = None,
    models: Where | None = None,
    stock: bool = False,
    images: bool = True,
) -> Result:
    """Run every study of CLAIM, or CLAIM/STUDY alone, and write the receipts and the report that pytest would.

    The options are pytest's `--refute-` ones; `images=False` keeps images out of the report. A study that cannot
    run has NO VERDICT, with the cause as its `reason`. An unknown name or option raises `RefuteError`.
    """
    root, _ = selection = select(name)
    settings = Settings(
        project.artifacts_folder(root, given_path(artifacts)), device or "cpu", given_path(models), stock
    )
    if not selection.is_claim and not project.plan_path(root, selection.name).exists():
        # It raises, with the names that are close.
        read_plan(root, selection.name)
    conclusions = sorted(_opened(root, selection.studies()), key=lambda one: seniority(one.study, one.sealed))
    selected = [one.sealed for one in conclusions if one.sealed]
    by_name = {one.study: one for one in conclusions}
    # Pruning is kept away until the receipts are written.
    with Store.of(settings.artifacts).using(), closing(Sessions()) as sessions:
        for conclusion in conclusions:
            if sealed := conclusion.sealed:
                session = sessions.get(settings if device else settings.suiting(sealed.plan), root)
                try:
                    require_needed(sealed, selected, lambda other: by_name[other.study].result)
                    conclusion.result = result = run_study(sealed, session, selected)
                except Awaiting as awaiting:
                    conclusion.wait(str(awaiting))
                except Exception as error:
                    conclusion.withhold(problem_of(error))
                else:
                    conclusion.judgement = result.judgement
                    conclusion.set_aside_by = set_aside_by(sealed, result, selected)
                    write_receipt(conclusion, settings.artifacts)
    studies, answer = by_own_name(map(_study, conclusions)), claim_answer(conclusions, settings.artifacts)
    if not any(conclusion.run for conclusion in conclusions):
        return Result(selection.name, studies, answer)
    report, line = write_report(settings.artifacts, selection.claim, images=images, root=root)
    return Result(selection.name, studies, answer, report, (line,))


def _opened(root: Path, studies: list[str]) -> Iterator[Conclusion]:
    for conclusion in (Conclusion(root, study) for study in studies):
        try:
            conclusion.sealed = open_sealed(root, conclusion.study)
        except RefuteError as error:
            conclusion.withhold(str(error))
        yield conclusion


def _study(conclusion: Conclusion) -> Study:
    sealed, result = conclusion.sealed, conclusion.result
    judgement = conclusion.judgement or Judgement(Verdict.NO_VERDICT, conclusion.status, ())
    scores = result and result.files.get(SCORES)
    return Study.of(
        conclusion.study,
        replace(judgement, notes=(*judgement.notes, *conclusion.notes)),
        conclusion.lines(),
        sealed.plan if sealed else None,
        measured=conclusion.measured,
        counts=conclusion.counted is not None,
        figures=result.figures if result else {},
        receipt=conclusion.run and conclusion.run / RECEIPT,
        _scores=(sealed.scored_plan, scores.encode()) if sealed and scores else None,
    )
