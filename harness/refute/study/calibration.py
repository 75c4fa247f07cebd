"""What is learnt on the calibration prompts, before any test image exists."""

from collections.abc import Sequence

import numpy as np

from refute.base.errors import ExperimentError
from refute.models.arms import BASELINE, Arm
from refute.plan.schema import Plan
from refute.receipts.evidence import CalibrationPoint, Response
from refute.stats.ties import above, at_least
from refute.study.experiment import Experiment, Unit
from refute.study.measuring import Columns, study_columns

PHASE = "calibration"


def generate_strengths(experiment: Experiment, median_norm: float) -> list[Unit]:
    calibration, intervention = experiment.plan.calibration, experiment.plan.intervention
    assert calibration and intervention
    arms = [
        Arm(f"strength_{strength}", strength * median_norm, intervention.feature) for strength in calibration.strengths
    ]
    return experiment.generate(calibration.pairs(), [BASELINE, *arms], PHASE)


def curve(strengths: Sequence[float], whole: Columns) -> list[CalibrationPoint]:
    scores, subjects = (np.reshape(whole[name], (-1, 1 + len(strengths))).mean(0) for name in ("whole", "subject"))
    return [
        CalibrationPoint(strength=strength, effect=scores[at] - scores[0], subject_drop=subjects[0] - subjects[at])
        for at, strength in enumerate(strengths, start=1)
    ]


def best_strength(points: Sequence[CalibrationPoint], max_subject_drop: float | None) -> float | None:
    """The largest effect among the strengths that keep the subject."""
    allowed = [
        point for point in points if max_subject_drop is not None and at_least(max_subject_drop, point.subject_drop)
    ]
    return max(allowed, key=lambda point: point.effect).strength if allowed else None


def choose_magnitude(plan: Plan, points: Sequence[CalibrationPoint], median_norm: float, *, rehearse: bool) -> float:
    assert plan.intervention
    if plan.intervention.magnitude is not None:
        return plan.intervention.magnitude
    if isinstance(plan.intervention.strength, float):
        return plan.intervention.strength * median_norm
    strength = best_strength(points, plan.rules.max_subject_drop)
    if strength is None and not rehearse:
        drops = ", ".join(f"{point.subject_drop:.2f} at {point.strength:g}" for point in points)
        raise ExperimentError(
            f"no calibration strength keeps the subject drop within {plan.rules.max_subject_drop:g}: {drops}. "
            "No test image was made. Add smaller calibration.strengths in an amendment."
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
    columns = study_columns(experiment, experiment.generate(pairs, [BASELINE], "sensitivity"), "sensitivity")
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
                "No test image was made. Add calibration prompts, or change the detector, in an amendment."
            )
        if not (at_least(value, threshold) and above(value, 0)):
            raise ExperimentError(
                f"the scorer {scorer} moves by {value:.2f} when the prompt asks for the concept, under the "
                f"{threshold:.2f} that steering would need, so a FAIL would mean nothing. No test image was made. "
                "Change the text pair, the scorer or calibration.sensitivity in an amendment."
            )
    return responses
