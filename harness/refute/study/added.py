"""The outputs and the measures that a plan's added rules need."""

from collections.abc import Sequence
from dataclasses import replace

from refute.base.errors import Stopped
from refute.models.arms import BASELINE, Arm
from refute.plan.added_rules import Rival, Unchanged
from refute.plan.variants import with_measure, with_rival_edit
from refute.rules.table import GATED_ARMS
from refute.study import calibration
from refute.study.controls import target_arm
from refute.study.experiment import TEST, Columns, Experiment, Unit, merged
from refute.study.sensitivity import sensitivity

# An arm, the experiment that makes it, and how it words each prompt.
Maker = tuple[Arm, Experiment, Rival]


def check_measures(experiment: Experiment) -> None:
    """A measure that is blind would never be seen to change."""
    for name, unchanged in experiment.plan.rules.unchanged.items():
        if unchanged.sensitivity:
            try:
                sensitivity(
                    experiment.variant(with_measure(experiment.plan, unchanged)), "so a PASS would mean nothing"
                )
            except Stopped as cause:
                raise Stopped(f"rules.unchanged.{name}: {cause}") from None


def rival_makers(experiment: Experiment) -> list[Maker]:
    """A rival's edit is calibrated as the target's is, and so before any test output exists."""
    makers = []
    for name, rival in experiment.plan.rules.rival_arms.items():
        arm, own = BASELINE, experiment
        if rival.intervention:
            own = experiment.variant(plan := with_rival_edit(experiment.plan, rival))
            reference, _ = own.reference()
            arm, norm = target_arm(plan, reference), reference.median_norm
            calibrated = plan.intervention and plan.intervention.strength == "calibrated"
            points = calibration.calibrate(own, arm, norm).points if calibrated else []
            magnitude = calibration.choose_magnitude(plan, points, norm, rehearse=own.session.settings.rehearse)
            arm = arm._replace(magnitude=magnitude or 0.0)
        makers.append((arm._replace(name=name), own, rival))
    return makers


def with_added_arms(experiment: Experiment, units: Sequence[Unit], target: Arm, rivals: Sequence[Maker]) -> list[Unit]:
    """They are made apart from the other arms, which another study of the claim can then share."""
    plan, pairs, parts = experiment.plan, [(unit.prompt, unit.seed) for unit in units], [units]
    if doses := [target._replace(name=name, dose=share) for name, share in plan.rules.dose_arms.items()]:
        parts.append(experiment.generate(pairs, doses, TEST))
    parts += [
        own.generate([(rival.reworded(plan.data, p), s) for p, s in pairs], [arm], TEST) for arm, own, rival in rivals
    ]
    return [replace(unit, outputs=dict.fromkeys(plan.fixed_arms, "") | unit.outputs) for unit in merged(*parts)]


def retained_units(experiment: Experiment, target: Arm) -> list[Unit]:
    plan = experiment.plan
    pairs = [(prompt, seed) for prompt in plan.rules.retained_prompts for seed in plan.data.seeds]
    return experiment.generate(pairs, [BASELINE, target], TEST) if pairs else []


def unchanged_columns(experiment: Experiment, units: Sequence[Unit]) -> Columns:
    """With a cell for each output of `units`, which is empty where the measure does not apply."""
    plan, columns = experiment.plan, {}
    for name, unchanged in plan.rules.unchanged.items():
        prompts = set(unchanged.prompts or plan.data.prompts)
        chosen = [unit.only(GATED_ARMS) for unit in units if unit.prompt in prompts]
        cells = iter(_measure(experiment, unchanged, chosen) if chosen else ())
        columns[plan.unchanged_columns[name]] = [
            next(cells) if unit.prompt in prompts and arm in GATED_ARMS else None
            for unit in units
            for arm in unit.outputs
        ]
    return columns


def _measure(experiment: Experiment, unchanged: Unchanged, units: Sequence[Unit]) -> list[float]:
    if not unchanged.texts:
        return experiment.subjects(units, TEST)
    plan = with_measure(experiment.plan, unchanged)
    return experiment.variant(plan).study_columns(units, TEST)[plan.first_scorer]
