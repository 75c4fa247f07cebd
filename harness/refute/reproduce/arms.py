"""Whether a receipt's magnitude and controls are the ones that its plan leads to."""

import math
from collections.abc import Sequence

from refute.base.errors import ExperimentError, ReceiptError
from refute.models.arms import Arm
from refute.plan.schema import ControlKind, Plan
from refute.receipts.evidence import AppliedEdit
from refute.reproduce import comparison
from refute.reproduce.comparison import Comparison, Reproduction
from refute.rules.table import ScoreTable
from refute.study import calibration
from refute.study.controls import edited_arms, study_arms
from refute.study.experiment import Experiment

ROUNDING = 1e-9
OTHER_DRAW = (
    "are not in this machine's draw. Rounding can reorder features of nearly equal density, but so could a choice. "
    "Try the receipt's kind of device, or run the whole study."
)


def claimed_arms(
    experiment: Experiment, claimed: AppliedEdit, table: ScoreTable, threshold: float, result: Reproduction
) -> list[Arm]:
    """The receipt's arms, once they have been compared with this machine's. `threshold` is the first scorer's."""
    plan = experiment.plan
    assert plan.intervention
    reference, densities = experiment.reference()
    active = experiment.activity(densities)
    norm = _share(claimed.reference.median_norm, reference.median_norm)
    result.comparisons.append(Comparison("median norm, as a share", norm, comparison.NORM_SHARE))
    target, *others = edited_arms(plan, reference, active, experiment.siblings(active))
    fakes, controls = others[: plan.controls.fakes], others[plan.controls.fakes :]
    if claimed.full_mask and not (plan.calibration and plan.calibration.try_full_mask):
        raise ReceiptError("the receipt steers the full grid, and its plan does not allow that")
    if plan.intervention.strength == "calibrated":
        _compare_calibration(experiment, target, claimed, threshold, result)
    try:
        due = calibration.choose_magnitude(plan, claimed.calibration, claimed.reference.median_norm, rehearse=False)
    except ExperimentError:
        due = math.nan
    if due is not None:
        where = f"the receipt has {claimed.magnitude or 0:g}, and its plan leads to {due:g}"
        result.comparisons.append(
            Comparison("magnitude, as a share", _share(claimed.magnitude or 0, due), ROUNDING, where)
        )
    if table.is_pair_alone:
        fakes = controls = []
    elif target.features and plan.control_kind is ControlKind.FEATURES:
        controls = _claimed_sets(claimed, controls, len(active or ()), result)
    elif plan.control_kind is ControlKind.FEATURES:
        assert active and target.feature is not None
        theirs = [int(arm.removeprefix("random_")) for arm in table.random_arms]
        if max(theirs) >= len(active):
            raise ReceiptError(f"the control {max(theirs)} is not a feature of this featurizer")
        ours = [arm.feature for arm in controls if arm.feature is not None]
        _compare_draw(plan, active[target.feature], active, ours, theirs, result)
        controls = [Arm(name, feature=feature) for name, feature in zip(table.random_arms, theirs, strict=True)]
    elif tuple(arm.name for arm in controls) != table.random_arms:
        raise ReceiptError("the score table's controls are not the plan's random draws")
    return study_arms([target, *fakes, *controls], claimed.magnitude)


def _claimed_sets(claimed: AppliedEdit, ours: list[Arm], features: int, result: Reproduction) -> list[Arm]:
    theirs = []
    for arm in ours:
        names = claimed.units.get(arm.name, [])
        if len(names) != len(arm.features) or not all(name.isdecimal() and int(name) < features for name in names):
            raise ReceiptError(f"the receipt does not give {arm.name} a set of this featurizer's features")
        theirs.append(arm._replace(features=tuple(map(int, names))))
    if others := len(set(theirs) - set(ours)):
        result.doubts.append(f"{others} of {len(ours)} control sets {OTHER_DRAW}")
    return theirs


def _share(theirs: float, ours: float) -> float:
    return abs(theirs - ours) / (abs(ours) or 1)


def _compare_calibration(
    experiment: Experiment, target: Arm, claimed: AppliedEdit, threshold: float, result: Reproduction
) -> None:
    plan = experiment.plan
    assert plan.calibration and plan.model
    if [point.strength for point in claimed.calibration] != plan.calibration.strengths:
        raise ReceiptError("the receipt's calibration is not over the plan's strengths")
    own = experiment.setup
    curve = calibration.calibrate(experiment, target, claimed.reference.median_norm)
    if curve.full_mask != claimed.full_mask:
        result.doubts.append("Calibration picks another mask here than in the receipt.")
        experiment.setup = calibration.without_mask(own) if claimed.full_mask else own
        curve = calibration.measure(experiment, target, claimed.reference.median_norm)
    theirs, ours = (calibration.best_strength(plan, points) for points in (claimed.calibration, curve.points))
    if theirs != ours:
        result.doubts.append(f"Calibration picks the strength {ours} here, and {theirs} in the receipt.")
    if plan.output == "text":
        # One text that goes another way moves a mean of so few by more than any tolerance.
        return
    scales = {"effect": threshold, "subject_drop": plan.rules.max_subject_drop}
    for name, scale in ((name, scale) for name, scale in scales.items() if scale is not None):
        differences = {
            f"strength {here.strength:g}": getattr(there, name) - getattr(here, name)
            for there, here in zip(claimed.calibration, curve.points, strict=True)
        }
        tolerance = comparison.effect_tolerance(scale, len(curve.trials))
        result.add_worst(f"calibration {name.replace('_', ' ')}", differences, tolerance)


def _compare_draw(
    plan: Plan, target: float, active: Sequence[float], ours: list[int], theirs: list[int], result: Reproduction
) -> None:
    """The seed picks places in the order of nearness in density. Rounding can change which feature holds one."""
    others = len(set(theirs) - set(ours))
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
        result.doubts.append(f"{others} of {len(theirs)} controls {OTHER_DRAW}")
