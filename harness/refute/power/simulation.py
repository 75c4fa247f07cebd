"""Score tables from a world in which the truth is known, and the verdicts that a plan gives them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from refute.plan.schema import FIXED_ARMS, Plan
from refute.power.assumptions import Assumptions, Images, Scorer
from refute.rules.judge import judge
from refute.rules.table import Floats, ScoreTable, control_arm
from refute.verdict import Verdict

BASELINE, TARGET = FIXED_ARMS.index("baseline"), FIXED_ARMS.index("target")


@dataclass(frozen=True)
class Truth:
    """What the target really does."""

    # As a multiple of each scorer's threshold. None draws it as the controls' effects are drawn.
    effect: float | None
    # The factor by which it scales the true area.
    zoom: float = 1.0

    def __str__(self) -> str:
        if self.effect is None:
            return "just another random feature"
        if self.effect == 0:
            return "no effect" if self.zoom == 1 else f"zoom only, {self.zoom:g}x"
        return f"effect of {self.effect:g} x threshold" + (f", zoom {self.zoom:.3g}x" * (round(self.zoom, 2) != 1))


def verdicts(plan: Plan, assumed: Assumptions, truth: Truth, seed: int) -> Iterator[Verdict]:
    """An endless run of independent studies."""
    rng = np.random.default_rng(seed)
    while True:
        yield judge(simulate(plan, assumed, truth, rng), plan).verdict


def count_verdicts(plan: Plan, assumed: Assumptions, truth: Truth, datasets: int, seed: int) -> Counter[Verdict]:
    return Counter(islice(verdicts(plan, assumed, truth, seed), datasets))


def threshold(plan: Plan, assumed: Assumptions, scorer: str) -> float:
    noise = assumed.scorers[scorer]
    return plan.rules.least_effect(scorer, max(noise.baseline_sd, _explained_sd(noise, assumed.images)))


def simulate(plan: Plan, assumed: Assumptions, truth: Truth, rng: np.random.Generator) -> ScoreTable:
    arms = (*FIXED_ARMS, *map(control_arm, range(plan.controls.count)))
    prompts, seeds = len(plan.data.prompts), len(plan.data.seeds)
    shape, images = (prompts, seeds, len(arms)), assumed.images
    steered = np.arange(len(arms)) != BASELINE

    def alike(count: int, correlation: float, *size: int) -> Floats:
        """`count` standard normal arrays, any two of which have this correlation."""
        draws = rng.standard_normal((1 + count, *size))
        mixed: Floats = correlation**0.5 * draws[0] + (1 - correlation) ** 0.5 * draws[1:]
        return mixed

    # True log area, less that of a typical baseline.
    size = images.baseline_area_sd * rng.standard_normal((prompts, seeds, 1))
    size = size + images.area_change_sd * rng.standard_normal(shape) * steered
    size[:, :, TARGET] += np.log(truth.zoom)

    columns = {"subject": np.broadcast_to(-images.subject_drop * steered, shape)}
    parts = [(len(arms),), (prompts, 1, len(arms)), (prompts, seeds, 1), shape]
    draws = [alike(len(plan.scorers), images.scorer_correlation, *part) for part in parts]
    for scorer, of_arm, of_prompt, of_pair, of_image in zip(plan.scorers, *draws, strict=True):
        noise = assumed.scorers[scorer]
        effects = noise.control_sd * of_arm
        if truth.effect is not None:
            effects[TARGET] = truth.effect * threshold(plan, assumed, scorer)
        level_sd = max(noise.baseline_sd**2 - _explained_sd(noise, images) ** 2, 0) ** 0.5
        columns[scorer] = (
            level_sd * of_pair
            + (effects + noise.prompt_sd * of_prompt) * steered
            + noise.slope * size
            + noise.pair_sd / 2**0.5 * of_image
        )

    if detectors := plan.rules.area_columns:
        errors = images.detector_sd * alike(len(detectors), images.detector_correlation, *shape)
        for column, error, missed in zip(detectors, errors, (images.miss_rate, images.miss_rate_2), strict=False):
            # A box cannot outgrow the frame, though the head can.
            columns[column] = np.minimum(images.baseline_area * np.exp(size + error), 1)
            if missed:
                columns[column][rng.random(shape) < missed] = np.nan
    return ScoreTable(tuple(plan.data.prompts), tuple(plan.data.seeds), arms, columns)


def _explained_sd(noise: Scorer, images: Images) -> float:
    """The part of the baselines' spread that their size and their own noise make."""
    return float(np.hypot(noise.slope * images.baseline_area_sd, noise.pair_sd / 2**0.5))
