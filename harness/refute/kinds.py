"""The kinds of study: how each is read, run and judged again. Imports are late, as each is seldom needed."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from refute.errors import ReceiptError
from refute.plan.base import BasePlan
from refute.plan.schema import Plan

if TYPE_CHECKING:
    from refute.experiment.session import Experiment
    from refute.plan.sealing import SealedPlan
    from refute.receipts.runs import StudyResult


def plan_type(kind: object) -> type[BasePlan]:
    return Plan


def run_study(sealed: SealedPlan, experiment: Experiment) -> StudyResult:
    from refute.experiment import study

    return study.run_study(sealed, experiment)


def rejudge(run: Path, sealed: SealedPlan) -> StudyResult:
    """The judgement and figures of a study with no score table, from its run folder alone."""
    raise ReceiptError(f"{run}: a {sealed.plan.kind} study cannot be judged again")
