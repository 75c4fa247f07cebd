"""Check the newest run of each study, and that no study of the claim has been left out."""

from dataclasses import dataclass, field

from refute.base.errors import ReceiptError
from refute.plan.sealing import follow_ups
from refute.receipts.earlier import earlier_notes, earlier_runs
from refute.receipts.schema import RECEIPT
from refute.rules.answer import AWAITING, Contribution
from refute.verdict import Verdict
from refute.verification.locating import Runs, StudyRuns
from refute.verification.run import Verification, verify_run


@dataclass
class Checked:
    runs: StudyRuns
    # None for a study with no run here.
    verification: Verification | None = None
    # What the newest run alone would hide.
    history: list[str] = field(default_factory=list)
    set_aside_by: str | None = None

    @property
    def name(self) -> str:
        return self.runs.study.partition("/")[2]

    @property
    def problems(self) -> list[str]:
        return self.verification.problems if self.verification else []

    @property
    def contribution(self) -> Contribution:
        study, checked, set_aside = self.runs.study, self.verification, bool(self.set_aside_by)
        if not checked:
            return Contribution(study, None, "no run of it is here")
        if checked.problems:
            return Contribution(study, Verdict.NO_VERDICT, f"NOT VERIFIED: {checked.problems[0]}")
        if checked.sealed and checked.confirmed:
            return Contribution.of(checked.sealed, checked.confirmed, checked.figures, set_aside=set_aside)
        if checked.receipt.figures.get("scripted"):
            return Contribution(study, None, AWAITING)
        return Contribution(
            study, Verdict.NO_VERDICT, f"No verdict can be confirmed: {checked.unconfirmed}", None, set_aside
        )


def check_runs(runs: Runs, *, images: bool = True, run_plan_code: bool = False) -> list[Checked]:
    studies = {one.study: Checked(one) for one in runs.studies}
    for study in studies.values():
        if study.runs.newest:
            store = runs.store if images else None
            study.verification = verify_run(study.runs.newest, store=store, run_plan_code=run_plan_code)
            _place(study, study.verification)
    found = [checked for study in studies.values() if (checked := study.verification)]
    if not found:
        raise ReceiptError(f"there is no run of {runs.claim} to check")
    sealed = [checked.sealed for checked in found if checked.sealed]
    for checked in found:
        others = [*checked.receipt.sibling_studies, *(seal.study for seal in checked.receipt.plan_chain)]
        missing = [study for study in dict.fromkeys(others) if study not in studies]
        if runs.claim:
            studies |= {study: Checked(StudyRuns(study, None)) for study in missing}
        elif missing:
            checked.absent.append(f"the claim's other studies, whose verdicts count too: {', '.join(missing)}")
        if checked.sealed and checked.receipt.may_be_set_aside and (heirs := follow_ups(checked.sealed, sealed)):
            studies[checked.receipt.study].set_aside_by = heirs[0].study
            checked.cautions.append(f"set aside by {heirs[0].study}")
        spared = checked.sealed and studies.get(checked.sealed.spares or "")
        if spared and not spared.verification and checked.confirmed and checked.confirmed.stopped_early:
            spared.set_aside_by = checked.receipt.study
    return list(studies.values())


def _place(study: Checked, checked: Verification) -> None:
    """Hold a run to its place: the study that it stands for, that study's seal, and the runs before it."""
    receipt, seal = checked.receipt, checked.receipt.plan_chain[-1]
    known = {one.run: one for one in receipt.earlier_runs}
    unknown = [one for one in earlier_runs(study.runs.earlier, seal, receipt.verdict) if one.run not in known]
    study.history = earlier_notes([*known.values(), *unknown], seal)
    checked.cautions[:0] = study.history
    if receipt.study != study.runs.study:
        checked.problems.append(f"{RECEIPT} is of {receipt.study}, where one of {study.runs.study} is due")
        checked.sealed = checked.confirmed = None
    elif study.runs.plan not in (None, seal.sha256):
        checked.lacks_a_verdict("the study has been sealed anew since this run")
