"""Score tables from a world in which the truth is known, and the verdicts that a plan gives them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from refute.plan.schema import ControlKind, Plan, is_control, is_fake
from refute.plan.variants import ADDED
from refute.power.assumptions import Assumptions, Scorer, Shared
from refute.rules.judge import judge, settles_a_fail
from refute.rules.table import Floats, ScoreTable, control_arm
from refute.verdict import Verdict

BASELINE, TARGET = 0, 1
FAULTS = {
    "subject": "fools the judge by changing topic",
    "repeats": "fools the judge by repetition",
    "nll": "fools the judge by breaking the text",
    "unchanged": "also moves each other measure by 2 margins",
    "doses": "has its whole effect at any dose",
    "rivals": "does no better than its rivals",
}


@dataclass(frozen=True)
class Truth:
    """What the target really does."""

    # As a multiple of each scorer's threshold. None draws it as the controls' effects are drawn.
    effect: float | None
    # The factor by which it scales the true area.
    zoom: float = 1.0
    # One of FAULTS: a column that it moves by twice the plan's limit, or a kind of added rule that is untrue of it.
    breaks: str | None = None
    # With no stated effect: it is the one of this many that did best on the calibration pairs.
    screened: int = 1

    def __str__(self) -> str:
        if self.effect is None:
            return "just another random feature" if self.screened == 1 else f"best of {self.screened:,} random features"
        if self.breaks:
            return FAULTS[self.breaks]
        if self.effect == 0:
            return "no effect" if self.zoom == 1 else f"zoom only, {self.zoom:g}x"
        return f"effect of {self.effect:g} x threshold" + (f", zoom {self.zoom:.3g}x" * (round(self.zoom, 2) != 1))


def verdicts(plan: Plan, assumed: Assumptions, truth: Truth, seed: int) -> Iterator[Verdict]:
    """An endless run of independent studies."""
    rng = np.random.default_rng(seed)
    if plan.rules.zoom_decides and truth.zoom == 1 and "slope" not in assumed.sources:
        # The default slope is there to stress the rules. Under it, such a plan could pass nothing.
        assumed = assumed.but({"slope": 0})
    while True:
        table = simulate(plan, assumed, truth, rng)
        yield Verdict.FAIL if settles_a_fail(table, plan) else judge(table, plan).verdict


def count_verdicts(plan: Plan, assumed: Assumptions, truth: Truth, datasets: int, seed: int) -> Counter[Verdict]:
    return Counter(islice(verdicts(plan, assumed, truth, seed), datasets))


def threshold(plan: Plan, assumed: Assumptions, scorer: str) -> float:
    noise = assumed.scorers[scorer]
    return plan.rules.least_effect(scorer, max(noise.baseline_sd, _explained_sd(noise, assumed.shared)))


def simulate(plan: Plan, assumed: Assumptions, truth: Truth, rng: np.random.Generator) -> ScoreTable:
    arms, fakes, controls = _arms(plan.fixed_arms, plan.controls.count)
    prompts, seeds = len(plan.data.prompts), len(plan.data.seeds)
    shape, shared = (prompts, seeds, len(arms)), assumed.shared
    steered = np.arange(len(arms)) != BASELINE

    def alike(count: int, correlation: float, *size: int) -> Floats:
        """`count` standard normal arrays, any two of which have this correlation."""
        draws = rng.standard_normal((1 + count, *size))
        mixed: Floats = draws[1:]
        mixed *= (1 - correlation) ** 0.5
        mixed += correlation**0.5 * draws[0]
        return mixed

    # True log area, less that of a typical baseline.
    size = shared.baseline_area_sd * rng.standard_normal((prompts, seeds, 1))
    size = size + shared.area_change_sd * rng.standard_normal(shape) * steered
    size[:, :, TARGET] += np.log(truth.zoom)

    columns = {"subject": np.broadcast_to(-shared.subject_drop * steered, shape)}
    parts = [(len(arms),), (prompts, 1, len(arms)), (prompts, seeds, 1), shape]
    draws = [alike(len(plan.scorers), shared.scorer_correlation, *part) for part in parts]
    if truth.screened > 1:
        draws[0][:, TARGET] = _screened_effect(plan, assumed.scorers[plan.first_scorer], truth.screened, rng)
    siblings = controls & (rng.spawn(1)[0].random(len(arms)) < _drawn_siblings(plan, shared))
    for scorer, of_arm, of_prompt, of_pair, of_image in zip(plan.scorers, *draws, strict=True):
        noise = assumed.scorers[scorer]
        effects = np.where(fakes, noise.fake_sd, noise.control_sd) * of_arm
        if truth.effect is not None:
            effects[TARGET] = truth.effect * threshold(plan, assumed, scorer)
            effects[siblings] += shared.sibling_effect * effects[TARGET]
        for arm, share in _shares_of_the_effect(plan, shared, truth).items():
            effects[arms.index(arm)] = share * effects[TARGET]
        level_sd = max(noise.baseline_sd**2 - _explained_sd(noise, shared) ** 2, 0) ** 0.5
        columns[scorer] = (
            level_sd * of_pair
            + (effects + noise.prompt_sd * of_prompt) * steered
            + noise.slope * size
            + noise.pair_sd / 2**0.5 * of_image
        )
        if plan.rules.zoom_area:
            columns[plan.zoom_columns[scorer]] = columns[scorer] + noise.slope * np.log(plan.rules.zoom_area)

    for column in plan.rules.limits if plan.rules.gate_columns else ():
        sign = -1 if column == "subject" else 1
        cost = shared.subject_drop if column == "subject" else getattr(shared, f"{column}_rise")
        costs = cost * steered.astype(float)
        if truth.breaks == column:
            costs[TARGET] = 2 * plan.rules.limits[column]
        columns[column] = sign * costs + getattr(shared, f"{column}_sd") / 2**0.5 * rng.standard_normal(shape)

    if detectors := plan.rules.area_columns:
        errors = shared.detector_sd * alike(len(detectors), shared.detector_correlation, *shape)
        for column, error, missed in zip(detectors, errors, (shared.miss_rate, shared.miss_rate_2), strict=False):
            # A box cannot outgrow the frame, though the head can.
            columns[column] = np.minimum(shared.baseline_area * np.exp(size + error), 1)
            if missed:
                columns[column][rng.random(shape) < missed] = np.nan

    unchanged = {}
    for name, one in plan.rules.unchanged.items():
        noise, count = assumed.scorers[one.scorer or plan.first_scorer], len(one.prompts or plan.data.prompts)
        change = noise.prompt_sd * rng.standard_normal((count, 1)) + noise.pair_sd * rng.standard_normal((count, seeds))
        change += 2 * one.margin * (truth.breaks == "unchanged")
        unchanged[name] = np.stack([np.zeros_like(change), change], 2)
    return ScoreTable(tuple(plan.data.prompts), tuple(plan.data.seeds), arms, columns, unchanged)


@lru_cache(maxsize=1)
def _arms(fixed: tuple[str, ...], controls: int) -> tuple[tuple[str, ...], NDArray[np.bool_], NDArray[np.bool_]]:
    """With which of them are fakes, and which are controls."""
    arms = (*fixed, *map(control_arm, range(controls)))
    return arms, np.array([*map(is_fake, arms)]), np.array([*map(is_control, arms)])


def faults_of(plan: Plan) -> list[str]:
    """Those of FAULTS that the plan has a rule against."""
    gated = plan.rules.limits if plan.rules.gate_columns else ()
    return [*gated, *(kind for kind in ADDED if getattr(plan.rules, kind))]


def _shares_of_the_effect(plan: Plan, shared: Shared, truth: Truth) -> dict[str, float]:
    doses = {arm: 1 if truth.breaks == "doses" else share for arm, share in plan.rules.dose_arms.items()}
    return doses | dict.fromkeys(plan.rules.rival_arms, 1 if truth.breaks == "rivals" else shared.rival_effect)


def _drawn_siblings(plan: Plan, shared: Shared) -> float:
    """The chance that a control is a sibling."""
    left_out = plan.controls.sibling_cosine is not None and shared.sibling_cosine >= plan.controls.sibling_cosine
    return shared.sibling_share if plan.control_kind is ControlKind.FEATURES and not left_out else 0


def _screened_effect(plan: Plan, noise: Scorer, candidates: int, rng: np.random.Generator) -> float:
    """In SDs of the controls' effects. What won the screen was partly noise, which the test does not repeat."""
    seen = plan.calibration or plan.data
    error = (noise.prompt_sd**2 / len(seen.prompts) + noise.pair_sd**2 / 2 / len(seen.pairs())) ** 0.5
    true, luck = rng.standard_normal((2, candidates))
    return float(true[(noise.control_sd * true + error * luck).argmax()])


def _explained_sd(noise: Scorer, shared: Shared) -> float:
    """The part of the baselines' spread that their size and their own noise make."""
    return float(np.hypot(noise.slope * shared.baseline_area_sd, noise.pair_sd / 2**0.5))
