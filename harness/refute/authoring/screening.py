"""Rank features for a text pair, on calibration prompts only. It is exploratory, and gives no verdict."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from refute.base.errors import ExperimentError
from refute.base.pictures import decode_png
from refute.base.tabular import write_rows
from refute.compute.session import Session
from refute.models.arms import BASELINE, Arm
from refute.plan.schema import Plan
from refute.receipts.store import Store
from refute.stats.ties import at_least
from refute.study.experiment import Experiment

PHASE = "screen"
FORMAT = 1
# How many pairs each heat has used by its end, and the share of features that it passes on.
HEATS = ((2, 1 / 8), (5, 1 / 4))
FINALISTS = 20
BATCHES_PER_JOB = 4
SHEET_PAIRS, SHEET_SIDE, SHEET_MARGIN = 5, 160, 90

Pair = tuple[str, int]


@dataclass(frozen=True)
class Trial:
    """One feature at one strength."""

    feature: int
    strength: float
    # For each pair so far: the rise in score, the drop in subject, and the steered image.
    changes: list[float]
    drops: list[float]
    images: list[str]

    @property
    def effect(self) -> float:
        return statistics.fmean(self.changes)

    @property
    def subject_drop(self) -> float:
        return statistics.fmean(self.drops)

    def keeps_subject(self, limit: float | None) -> bool:
        return limit is None or at_least(limit, self.subject_drop)


@dataclass(frozen=True)
class Ranking:
    # One for each feature: the finalists, best first, then the others by how far they came.
    trials: list[Trial]
    finalists: int
    baselines: list[str]
    # Empty where nothing encodes.
    densities: dict[int, float]

    def table(self) -> bytes:
        header = ["rank", "feature", "strength", "effect", "subject_drop", "pairs", "density", "status", "format"]
        rows = (
            [
                *(rank, trial.feature, trial.strength, round(trial.effect, 4), round(trial.subject_drop, 4)),
                *(len(trial.changes), self.densities.get(trial.feature), "exploratory", FORMAT),
            ]
            for rank, trial in enumerate(self.trials, start=1)
        )
        return write_rows(header, rows)

    def contact_sheet(self, store: Store, count: int) -> Image.Image:
        rows = {"baseline": self.baselines} | {str(trial.feature): trial.images for trial in self.trials[:count]}
        columns = min(SHEET_PAIRS, len(self.baselines))
        sheet = Image.new("RGB", (SHEET_MARGIN + columns * SHEET_SIDE, len(rows) * SHEET_SIDE), "white")
        draw = ImageDraw.Draw(sheet)
        draw.text((6, 6), "exploratory", "black")
        for row, (label, images) in enumerate(rows.items()):
            draw.text((6, (row + 0.5) * SHEET_SIDE), label, "black", anchor="lm", font_size=18)
            for column, image in enumerate(images[:columns]):
                tile = decode_png(store.read_image(image)).resize((SHEET_SIDE, SHEET_SIDE))
                sheet.paste(tile, (SHEET_MARGIN + column * SHEET_SIDE, row * SHEET_SIDE))
        return sheet


def screen(
    session: Session,
    plan: Plan,
    *,
    features: Sequence[int] | None = None,
    strength: float | None = None,
    finalists: int = FINALISTS,
    say: Callable[[str], None] = lambda _: None,
) -> Ranking:
    """Heats on a few pairs drop most features. The rest meet every pair, at each strength that a run would."""
    assert plan.calibration and plan.featurizer
    # What a crop study adds would be downloaded and never used.
    first = {plan.first_scorer: plan.scorers[plan.first_scorer]}
    experiment = Experiment(
        session, plan.model_copy(update={"scorers": first, "detector": None, "detector_2": None}), "exploratory"
    )
    reference, active = experiment.reference()
    densities = {feature: count / reference.patches for feature, count in enumerate(active or ())}
    if features is None:
        features = [feature for feature in range(plan.featurizer.features) if densities.get(feature, 1)]
    if not features:
        raise ExperimentError("no feature fires on the reference prompts. Check featurizer.reads and the site.")
    strengths = [strength] if strength else _strengths(plan, reference.median_norm)
    track = _Track(experiment, reference.median_norm, _varied(plan.calibration.prompts, plan.calibration.seeds))
    middle = sorted(strengths, key=abs)[len(strengths) // 2]
    field, beaten = [Trial(feature, middle, [], [], []) for feature in features], list[Trial]()

    def standing(trial: Trial) -> tuple[bool, float]:
        return not trial.keeps_subject(plan.rules.max_subject_drop), -trial.effect

    for pairs, share in HEATS:
        if len(field) > finalists:
            say(f"Heat: {len(field):,} features on {min(pairs, len(track.pairs))} pairs, at strength {middle:g}.")
            track.run(field, pairs)
            # A feature that loses the subject here may keep it at a lower strength, so only the effect counts.
            field.sort(key=standing if len(strengths) == 1 else lambda trial: -trial.effect)
            kept = max(finalists, round(len(field) * share))
            field, beaten = field[:kept], field[kept:] + beaten
    field, beaten = field[:finalists], field[finalists:] + beaten
    say(f"Final: {len(field)} features on {len(track.pairs)} pairs, at {', '.join(f'{s:g}' for s in strengths)}.")
    others = [Trial(trial.feature, other, [], [], []) for trial in field for other in strengths if other != middle]
    track.run(field, len(track.pairs))
    track.run(others, len(track.pairs))
    best: dict[int, Trial] = {}
    for trial in sorted(field + others, key=standing):
        best.setdefault(trial.feature, trial)
    return Ranking([*best.values(), *beaten], len(best), list(track.baselines.values()), densities)


def _strengths(plan: Plan, median_norm: float) -> list[float]:
    assert plan.intervention and plan.calibration
    if plan.intervention.magnitude is not None:
        return [plan.intervention.magnitude / median_norm]
    fixed = plan.intervention.strength
    return [fixed] if isinstance(fixed, float) else plan.calibration.strengths


def _varied(prompts: list[str], seeds: list[int]) -> list[Pair]:
    """Every pair, in an order whose first few differ in both prompt and seed."""
    return [
        (prompt, seeds[(at + turn) % len(seeds)]) for turn in range(len(seeds)) for at, prompt in enumerate(prompts)
    ]


class _Track:
    def __init__(self, experiment: Experiment, median_norm: float, pairs: list[Pair]) -> None:
        self.experiment, self.median_norm, self.pairs = experiment, median_norm, pairs
        assert experiment.plan.model
        self.batch = experiment.plan.model.batch
        self.baselines: dict[Pair, str] = {}

    def run(self, trials: Sequence[Trial], pairs: int) -> None:
        """Bring trials that have all come equally far up to this many pairs."""
        if not trials or not (due := self.pairs[len(trials[0].changes) : pairs]):
            return
        size = BATCHES_PER_JOB * self.batch - 1
        groups = [trials[start : start + size] for start in range(0, len(trials), size)]
        units = self.experiment.generate_each(
            [(*pair, arms) for arms in map(self._arms, groups) for pair in due], PHASE
        )
        rows = iter(self.experiment.score(self.experiment.plan.first_scorer, units, PHASE, subject=True))
        for group, unit in zip((group for group in groups for _ in due), units, strict=True):
            self.baselines.setdefault((unit.prompt, unit.seed), unit.outputs[BASELINE.name])
            baseline, *steered = np.array([next(rows) for _ in unit.outputs])
            for trial, measured, image in zip(group, steered, list(unit.outputs.values())[1:], strict=False):
                trial.changes.append(float(measured[0] - baseline[0]))
                trial.drops.append(float(baseline[1] - measured[1]))
                trial.images.append(image)

    def _arms(self, group: Sequence[Trial]) -> list[Arm]:
        arms = [Arm(f"{one.feature}_at_{one.strength}", one.strength * self.median_norm, one.feature) for one in group]
        # Each new batch shape is audited, which costs more than filling the last batch.
        spare = -(1 + len(arms)) % self.batch
        return [BASELINE, *arms, *(Arm(f"spare_{at}", self.median_norm, random=(0, at)) for at in range(spare))]
