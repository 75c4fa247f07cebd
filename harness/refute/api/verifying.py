"""Recheck a claim, a study, a run or an archive, offline."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from refute import signing
from refute.api.results import Result, Study, by_own_name
from refute.authoring.selection import select
from refute.base import limits, project
from refute.base.errors import PlanError, ReceiptError, UsageError
from refute.base.files import read_bytes
from refute.base.project import Where, given_path
from refute.plan.schema import Plan
from refute.receipts.schema import SCORES
from refute.rules.answer import answer
from refute.verdict import Judgement, Verdict
from refute.verification import archive
from refute.verification.claims import Checked, check_runs
from refute.verification.locating import Runs, project_runs
from refute.verification.summary import printable, summary

if TYPE_CHECKING:
    from refute.signing.checking import Sceptic

NOT_VERIFIED = 1


@dataclass(frozen=True, repr=False)
class Verified(Result):
    """Its verdicts are recomputed from the scores. A study whose run is missing or not intact has NO VERDICT."""

    # What is wrong with the files or their signatures.
    problems: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """Whoever packed the runs may have left one out, so none is confirmed while a study is open."""
        return Verdict.NO_VERDICT if self.answer and self.answer.open else super().verdict

    @property
    def confirmed(self) -> bool:
        """Whether there is a verdict and it checks out, whichever it is."""
        return self.verdict is not Verdict.NO_VERDICT

    @property
    def exit_code(self) -> int:
        return NOT_VERIFIED if self.problems else 0 if self.confirmed else Verdict.NO_VERDICT.exit_code

    @property
    def headline(self) -> str:
        if not self.answer:
            return ""
        if self.problems:
            return f"{self.name}: NOT VERIFIED"
        state = (
            "Verified: recomputed from the scores." if self.confirmed else "Not confirmed: a study has no verdict here."
        )
        return f"{printable(str(self.answer))}\n  {state}"


def verify(
    evidence: Where,
    *,
    artifacts: Where | None = None,
    key: Where | None = None,
    trusted_root: Where | None = None,
    witnesses: Where | None = None,
    min_witnesses: int = 0,
    since: Sequence[Where] = (),
    log: Where | None = None,
    run_plan_code: bool = False,
) -> Verified:
    """Check an archive, a run folder, or the newest runs of CLAIM or CLAIM/STUDY. No model is needed.

    The options are those of `refute verify`: whatever is given, such as a `key`, is required to hold.
    """
    for option, given, needed, present in [
        ("--min-witnesses", min_witnesses, "--witnesses", witnesses),
        ("--witnesses", witnesses, "--trusted-root", trusted_root),
        ("--trusted-root", trusted_root, "--key", key),
        ("--since", since, "--key", key),
        ("--log", log, "--key", key),
    ]:
        if given and not present:
            raise UsageError(f"{option} needs {needed} too")
    sceptic = _sceptic(key, trusted_root, witnesses, min_witnesses, since) if key else None
    with open_evidence(evidence, artifacts, log) as runs:
        checked = check_runs(runs, run_plan_code=run_plan_code)
        for one in checked:
            if sceptic and one.verification:
                sceptic.check(one.verification, runs.log)
        studies = by_own_name(_study(one, has_log=runs.log is not None) for one in checked)
    problems = tuple(printable(f"{one.runs.study}: {problem}") for one in checked for problem in one.problems)
    whole = answer(runs.claim, [one.contribution for one in checked]) if runs.claim else None
    return Verified(runs.claim or printable(checked[0].runs.study), studies, whole, problems=problems)


def open_evidence(
    evidence: Where, artifacts: Where | None, log: Where | None = None, *, whole_claim: bool = False
) -> AbstractContextManager[Runs]:
    """With `whole_claim`, a study's name stands for its claim."""
    path = Path(evidence).expanduser()
    # A claim may share its name with a folder. With two parts, it is more likely artifacts/CLAIM.
    is_name = re.fullmatch(project.NAME + f"(/{project.NAME})?" * (not path.is_dir()), path.as_posix())
    is_plan = path.suffix == ".toml" or path.resolve().parent.name in ("prereg", "claims")
    if archive.is_evidence(path) or not (is_name or is_plan):
        return archive.open_runs(path, given_path(log))
    try:
        selection = select(evidence)
        selection.studies()
    except PlanError as error:
        raise ReceiptError(f"{path} is no run folder or archive, and {error}") from None
    name = selection.claim if whole_claim else selection.name
    folder = project.artifacts_folder(selection.root, given_path(artifacts))
    return nullcontext(project_runs(selection.root, folder, name, given_path(log)))


def _sceptic(
    key: Where, trusted_root: Where | None, witnesses: Where | None, min_witnesses: int, since: Sequence[Where]
) -> Sceptic:
    signing.require_extra()
    from refute.signing import bundles, checking, keys
    from refute.transparency.log import read_earlier

    trust = bundles.Trust.read(root, given_path(witnesses)) if (root := given_path(trusted_root)) else None
    seen = [read_earlier(Path(one).expanduser()) for one in since]
    return checking.Sceptic(keys.read_public_key(Path(key).expanduser()), trust, min_witnesses, seen)


def _study(study: Checked, *, has_log: bool) -> Study:
    name, checked = printable(study.runs.study), study.verification
    if not (checked and study.runs.newest):
        status, reason = "NO VERDICT", "It is a study of this claim, and no run of it is here."
        if study.set_aside_by:
            status, reason = "not needed", printable(f"{study.set_aside_by} stopped early, and has failed the claim.")
        judgement = Judgement(Verdict.NO_VERDICT, reason, ())
        return Study.of(name, judgement, [f"{name}: {status}", f"  {reason}"], counts=not study.set_aside_by)
    lines = summary(name, checked, has_log=has_log)
    if checked.problems:
        return Study.of(name, Judgement(Verdict.NO_VERDICT, study.contribution.reason, ()), lines)
    judgement = checked.confirmed or Judgement(Verdict.NO_VERDICT, study.contribution.reason, ())
    scores = None
    if checked.sealed and isinstance(checked.sealed.plan, Plan) and SCORES in checked.receipt.outputs:
        # Now, as an archive is unpacked only for the check.
        scores = checked.sealed.plan, read_bytes(study.runs.newest / SCORES, limits.TABLE_BYTES, ReceiptError)
    return Study.of(
        name,
        replace(judgement, notes=(*judgement.notes, *study.history)),
        lines,
        checked.sealed.plan if checked.sealed else None,
        counts=not study.set_aside_by,
        figures=checked.figures or checked.receipt.figures,
        _scores=scores,
    )
