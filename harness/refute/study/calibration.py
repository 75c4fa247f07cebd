"""What is learnt on the calibration prompts, before any test output exists."""

from collections.abc import Mapping, Sequence

import numpy as np

from refute.base.errors import ExperimentError
from refute.models.arms import BASELINE, Arm
from refute.plan.schema import Plan
from refute.receipts.evidence import CalibrationPoint, Response
from refute.stats.ties import above, at_least
from refute.study.experiment import Columns, Experiment, Unit

PHASE = "calibration"


def generate_strengths(experiment: Experiment, target: Arm, median_norm: float) -> list[Unit]:
    calibration = experiment.plan.calibration
    assert calibration
    arms = [target._replace(name=f"strength_{one}", magnitude=one * median_norm) for one in calibration.strengths]
    return experiment.generate(calibration.pairs(), [BASELINE, *arms], PHASE)


def curve(strengths: Sequence[float], whole: Columns) -> list[CalibrationPoint]:
    means = {name: np.reshape(cells, (-1, 1 + len(strengths))).mean(0) for name, cells in whole.items()}
    scores, subjects = means.pop("whole"), means.pop("subject", np.zeros(1 + len(strengths)))
    return [
        CalibrationPoint(
            strength=strength,
            effect=scores[at] - scores[0],
            subject_drop=subjects[0] - subjects[at],
            rises={column: values[at] - values[0] for column, values in means.items()},
        )
        for at, strength in enumerate(strengths, start=1)
    ]


def within(costs: Mapping[str, float], limits: Mapping[str, float]) -> bool:
    return all(at_least(limit, costs[column]) for column, limit in limits.items())


def best_strength(points: Sequence[CalibrationPoint], limits: Mapping[str, float]) -> float | None:
    """The largest effect among the strengths that keep to the plan's limits."""
    allowed = [point for point in points if within(point.costs, limits)]
    return max(allowed, key=lambda point: point.effect).strength if allowed else None


def choose_magnitude(
    plan: Plan, points: Sequence[CalibrationPoint], median_norm: float, *, rehearse: bool
) -> float | None:
    assert plan.intervention
    if plan.intervention.strength is None:
        return plan.intervention.magnitude
    if isinstance(plan.intervention.strength, float):
        return plan.intervention.strength * median_norm
    strength = best_strength(points, plan.calibration_limits)
    if strength is None and not rehearse:
        kept = "; and ".join(
            f"the {'subject drop' if column == 'subject' else f'rise in {column}'} within {limit:g}: "
            + ", ".join(f"{point.costs[column]:.2f} at {point.strength:g}" for point in points)
            for column, limit in plan.calibration_limits.items()
        )
        raise ExperimentError(
            f"no calibration strength keeps {kept}. "
            "No test output was made. Add smaller calibration.strengths in an amendment."
        )
    return (strength or points[0].strength) * median_norm


def sensitivity(experiment: Experiment) -> dict[str, Response]:
    """Stop unless each scorer moves by the study's own threshold when the prompt asks for the concept."""
    plan, calibration = experiment.plan, experiment.plan.calibration
    if not (calibration and calibration.sensitivity):
        return {}
    # The plain prompt gives the SD of baselines, for a threshold that is stated in SDs.
    pairs = [
        (text, seed)
        for prompt, seed in calibration.pairs()
        for text in (*calibration.sensitivity.prompts(prompt), prompt)
    ]
    columns = experiment.study_columns(experiment.generate(pairs, [BASELINE], "sensitivity"), "sensitivity")
    detected = np.array([area is not None for area in columns.get("area", [1] * len(pairs))]).reshape(-1, 3).all(1)
    responses = {}
    for scorer in plan.scorers:
        present, absent, plain = np.reshape(columns[scorer], (-1, 3))[detected].T
        value = threshold = None
        if len(absent) > 1:
            value, threshold = (
                float((present - absent).mean()),
                plan.rules.least_effect(scorer, float(plain.std(ddof=1))),
            )
        responses[scorer] = Response(value=value, threshold=threshold, pairs=len(absent))
        if experiment.session.settings.rehearse:
            continue
        if value is None or threshold is None:
            raise ExperimentError(
                f"only {len(absent)} calibration pairs can be scored, too few to show that {scorer} sees the concept. "
                "No test output was made. Add calibration prompts, or change the detector, in an amendment."
            )
        if not (at_least(value, threshold) and above(value, 0)):
            raise ExperimentError(
                f"the scorer {scorer} moves by {value:.2f} when the prompt asks for the concept, under the "
                f"{threshold:.2f} that steering would need, so a FAIL would mean nothing. No test output was made. "
                "Change the text pair, the scorer or calibration.sensitivity in an amendment."
            )
    return responses
