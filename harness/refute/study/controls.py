"""Choose the arms of a study."""

from collections.abc import Sequence

import numpy as np

from refute.base.errors import ExperimentError
from refute.models.arms import BASELINE, Arm
from refute.plan.design import Controls
from refute.plan.schema import Plan
from refute.rules.table import control_arm


def matched_controls(active: Sequence[int], target: int, controls: Controls) -> list[int]:
    """The named controls, and a seeded draw from the live features nearest to the target in log density."""
    counts = np.asarray(active)
    if not counts[target]:
        raise ExperimentError(
            f"feature {target} never fires on the reference prompts, so it has no density to match. "
            "Widen reference.prompts, with some that show its concept."
        )
    live = np.setdiff1d(np.flatnonzero(counts), [target, *controls.named])
    to_draw = controls.count - len(controls.named)
    wanted = to_draw * controls.candidates_per_control
    if len(live) < wanted:
        raise ExperimentError(
            f"only {len(live)} other features fire on the reference prompts, and the draw needs {wanted}. "
            "Widen reference.prompts, or lower controls.count or controls.candidates_per_control."
        )
    # A ratio of whole numbers orders as the log distance does, and ties exactly on every machine.
    ratio = np.maximum(counts[live], counts[target]) / np.minimum(counts[live], counts[target])
    nearest = live[np.argsort(ratio, kind="stable")[:wanted]]
    drawn = np.random.default_rng(controls.seed).choice(nearest, to_draw, replace=False)
    return sorted([*controls.named, *drawn.tolist()])


def choose_controls(plan: Plan, active: Sequence[int] | None) -> list[Arm]:
    """Matched features, or random directions where nothing encodes. The magnitude is left to be set."""
    assert plan.intervention and plan.featurizer
    if plan.featurizer.kind == "direction":
        # Stream 0 of a seed is the planted fake's.
        return [Arm(control_arm(index), random=(plan.controls.seed, index + 1)) for index in range(plan.controls.count)]
    if active is None:
        raise ExperimentError(f"{plan.featurizer.label} encodes nothing, so controls cannot be matched in density")
    features = matched_controls(active, plan.intervention.feature, plan.controls)
    return [Arm(control_arm(feature), feature=feature) for feature in features]


def study_arms(plan: Plan, controls: Sequence[Arm], magnitude: float) -> list[Arm]:
    assert plan.intervention
    target = Arm("target", feature=plan.intervention.feature)
    planted = Arm("planted", random=(plan.controls.planted_seed, 0))
    return [BASELINE, *(arm._replace(magnitude=magnitude) for arm in (target, planted, *controls))]
