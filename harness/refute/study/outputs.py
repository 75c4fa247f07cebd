"""Make and measure a study's test outputs, once its controls, strength and measures have been settled."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from refute.models.arms import Arm
from refute.receipts.evidence import AppliedEdit
from refute.receipts.schema import CALIBRATION_SCORES, SCORES
from refute.rules.judge import settles_a_fail
from refute.rules.table import Key, parse_table
from refute.study import added, calibration
from refute.study.emptiness import shows_a_test
from refute.study.experiment import TEST, Columns, Experiment, Unit, merged, table_text
from refute.study.preparation import Preparation


@dataclass(frozen=True)
class Outputs:
    units: list[Unit]
    # The score table, and the calibration's if there is one.
    files: dict[str, str]
    # None for existing images.
    target: Arm | None = None
    applied: AppliedEdit | None = None


def by_row(units: Sequence[Unit]) -> dict[Key, str]:
    return {(unit.prompt, unit.seed, arm): one for unit in units for arm, one in unit.outputs.items()}


def scores_text(experiment: Experiment, units: list[Unit], retained: list[Unit], origins: Columns) -> str:
    """`retained` are of the prompts on which nothing may change."""
    columns, empty = experiment.scored_columns(units, TEST) | origins, [None] * 2 * len(retained)
    columns = {column: [*cells, *empty] for column, cells in columns.items()}
    return table_text(
        experiment.plan, units + retained, columns | added.unchanged_columns(experiment, units + retained)
    )


def make_outputs(preparation: Preparation) -> Outputs:
    experiment, plan, applied, arms = preparation.experiment, preparation.plan, preparation.applied, preparation.arms
    units = experiment.generate(plan.data.pairs(), arms[:2], TEST) if plan.rules.stops_early else []
    if not (scores := units and _settled_scores(preparation, units)):
        units, retained = _every_arm(preparation, units), added.retained_units(experiment, arms[1])
        experiment.unload_generator()
        scores = scores_text(experiment, units, retained, {})
    if not (curve := preparation.curve).trials:
        return Outputs(units, {SCORES: scores}, arms[1], applied)
    columns = experiment.study_columns(curve.trials, calibration.PHASE, curve.whole) | curve.whole
    coverage = {
        column: float(np.mean([area is not None for area in columns[column][:: 1 + len(curve.points)]]))
        for column in plan.detectors
    }
    files = {CALIBRATION_SCORES: table_text(plan, curve.trials, columns), SCORES: scores}
    return Outputs(units, files, arms[1], applied.model_copy(update={"calibration_coverage": coverage}))


def _settled_scores(preparation: Preparation, units: list[Unit]) -> str | None:
    """The table of these baselines and targets, if it settles a FAIL. A rehearsal is there to try every step."""
    experiment, plan = preparation.experiment, preparation.plan
    scores = table_text(plan, units, experiment.scored_columns(units, TEST))
    table = parse_table(scores.encode(), Path(SCORES), plan)
    is_settled = settles_a_fail(table, plan) and shows_a_test(table, plan, by_row(units), preparation.applied)
    return scores if is_settled and not experiment.session.settings.rehearse else None


def _every_arm(preparation: Preparation, early: list[Unit]) -> list[Unit]:
    """`early` holds any baselines and targets that were made ahead of the other arms.

    Images and logits are made again beside the controls, which only so can be seen to equal their baseline. A sampled
    text is kept: in another batch rounding may change it, and the claim would have to pass twice.
    """
    experiment, plan, arms = preparation.experiment, preparation.plan, preparation.arms
    if early and plan.output == "text":
        units = merged(early, experiment.generate(plan.data.pairs(), arms[2:], TEST))
    else:
        units = experiment.generate(plan.data.pairs(), arms, TEST)
    return added.with_added_arms(experiment, units, arms[1], preparation.rivals)
