"""Whether a receipt's magnitude and controls are the ones that its plan leads to."""

import math
from collections.abc import Sequence

from refute.base.errors import ExperimentError, ReceiptError
from refute.models.arms import Arm
from refute.plan.schema import Plan
from refute.receipts.evidence import AppliedEdit
from refute.reproduce import comparison
from refute.reproduce.comparison import Comparison, Reproduction
from refute.rules.table import ScoreTable
from refute.study import calibration
from refute.study.controls import choose_controls, study_arms
from refute.study.experiment import Experiment
from refute.study.measuring import whole_image_columns

ROUNDING = 1e-9


def claimed_arms(
    experiment: Experiment, claimed: AppliedEdit, table: ScoreTable, threshold: float, result: Reproduction
) -> list[Arm]:
    """The receipt's arms, once they have been compared with this machine's. `threshold` is the first scorer's."""
    plan = experiment.plan
    assert plan.featurizer and plan.intervention
    reference, active = experiment.reference()
    norm = _share(claimed.reference.median_norm, reference.median_norm)
    result.comparisons.append(Comparison("median patch norm, as a share", norm, comparison.NORM_SHARE))
    if plan.intervention.strength == "calibrated":
        _compare_calibration(experiment, claimed, threshold, result)
    try:
        due = calibration.choose_magnitude(plan, claimed.calibration, claimed.reference.median_norm, rehearse=False)
    except ExperimentError:
        due = math.nan
    where = f"the receipt has {claimed.magnitude:g}, and its plan leads to {due:g}"
    result.comparisons.append(Comparison("magnitude, as a share", _share(claimed.magnitude, due), ROUNDING, where))
    controls = choose_controls(plan, active)
    if plan.featurizer.kind == "direction":
        if tuple(arm.name for arm in controls) != table.random_arms:
            raise ReceiptError("the score table's controls are not the plan's random directions")
    else:
        assert active
        theirs = [int(arm.removeprefix("random_")) for arm in table.random_arms]
        if max(theirs) >= len(active):
            raise ReceiptError(f"the control {max(theirs)} is not a feature of this featurizer")
        ours = [arm.feature for arm in controls if arm.feature is not None]
        _compare_draw(plan, active, ours, theirs, result)
        controls = [Arm(name, feature=feature) for name, feature in zip(table.random_arms, theirs, strict=True)]
    return study_arms(plan, controls, claimed.magnitude)


def _share(theirs: float, ours: float) -> float:
    return abs(theirs - ours) / (abs(ours) or 1)


def _compare_calibration(experiment: Experiment, claimed: AppliedEdit, threshold: float, result: Reproduction) -> None:
    plan = experiment.plan
    assert plan.calibration and plan.rules.max_subject_drop is not None
    if [point.strength for point in claimed.calibration] != plan.calibration.strengths:
        raise ReceiptError("the receipt's calibration is not over the plan's strengths")
    trials = calibration.generate_strengths(experiment, claimed.reference.median_norm)
    points = calibration.curve(plan.calibration.strengths, whole_image_columns(experiment, trials, calibration.PHASE))
    for name, scale in [("effect", threshold), ("subject_drop", plan.rules.max_subject_drop)]:
        differences = {
            f"strength {ours.strength:g}": getattr(theirs, name) - getattr(ours, name)
            for theirs, ours in zip(claimed.calibration, points, strict=True)
        }
        tolerance = comparison.effect_tolerance(scale, len(trials))
        result.add_worst(f"calibration {name.replace('_', ' ')}", differences, tolerance)


def _compare_draw(plan: Plan, active: Sequence[int], ours: list[int], theirs: list[int], result: Reproduction) -> None:
    """The seed picks places in the order of nearness in density. Rounding can change which feature holds one."""
    assert plan.intervention
    target, others = active[plan.intervention.feature], len(set(theirs) - set(ours))
    if not others:
        result.comparisons.append(Comparison("controls that are not in this machine's draw", 0, 0))
        return

    def by_distance(features: list[int]) -> list[tuple[float, int]]:
        drawn = set(features) - set(plan.controls.named)
        return sorted((abs(math.log(max(active[feature], 0.5) / target)), feature) for feature in drawn)

    differences = {
        f"random_{feature}": distance - due
        for (distance, feature), (due, _) in zip(by_distance(theirs), by_distance(ours), strict=True)
    }
    # Two counts make a distance, and both the control's and the one at its place can move.
    tolerance = 4 * (comparison.DENSITY_PATCHES / target + comparison.DENSITY_SHARE)
    result.add_worst("controls' log densities, from those that the draw picks", differences, tolerance)
    if result.comparisons[-1].agrees:
        result.doubts.append(
            f"{others} of {len(theirs)} controls are not in this machine's draw. Rounding can reorder features of "
            "nearly equal density, but so could a choice. Try the receipt's kind of device, or run the whole study."
        )
