"""The kinds of study: how each is read, run and judged again. Imports are late, as each is seldom needed."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from refute.errors import Awaiting, PlanError
from refute.plan.base import BasePlan
from refute.plan.schema import Plan

if TYPE_CHECKING:
    from refute.experiment.session import Experiment
    from refute.plan.sealing import SealedPlan
    from refute.receipts.runs import StudyResult


def plan_type(kind: object) -> type[BasePlan]:
    if kind == "human":
        from refute.rating.plan import HumanPlan

        return HumanPlan
    if kind not in (None, "steering"):
        raise PlanError(f'kind is {kind!r} in the plan. Write "steering", which is the default, or "human".')
    return Plan


def run_study(sealed: SealedPlan, experiment: Experiment) -> StudyResult:
    if isinstance(sealed.plan, Plan):
        from refute.experiment import study

        return study.run_study(sealed, experiment)
    if experiment.settings.rehearse:
        raise Awaiting("not rehearsed\nA human check runs no model. Run it without --refute-rehearse.")
    from refute.rating import study as rating
    from refute.rating.custody import Custody

    return rating.run_study(Custody(sealed, experiment.settings.artifacts))


def rejudge(run: Path, sealed: SealedPlan) -> StudyResult:
    """The judgement and figures of a study with no score table, from its run folder alone."""
    from refute.rating import study

    return study.rejudge(run, sealed)
