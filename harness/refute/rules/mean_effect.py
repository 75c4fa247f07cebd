"""P1 to P5: the rules of a study whose effect is a plain mean, of whole images, texts or logits."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from refute.plan.rules import MeanEffectThresholds, StrictMeanEffectThresholds
from refute.plan.schema import Plan
from refute.rules.base import OUTRANKED, SUBJECT_LOST, Role, Rule, large_enough, ranks_first, subject_kept
from refute.rules.table import Floats, ScoreTable
from refute.stats import rates
from refute.stats.sign_flip import sign_flip_p
from refute.stats.ties import TIE, above, at_least
from refute.verdict import Finding

CELLS_PER_SHUFFLE_BATCH = 2**20


def thresholds(plan: Plan) -> MeanEffectThresholds:
    assert isinstance(plan.rules, MeanEffectThresholds)
    return plan.rules


@lru_cache(maxsize=8)
def mean_effects(table: ScoreTable, scorer: str) -> dict[str, float]:
    return {arm: float(table.change(scorer, arm).mean()) for arm in table.arms[1:]}


def effect(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    return large_enough(mean_effects(table, scorer)[arm], table, plan, scorer, "effect")


def rank(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    return ranks_first(mean_effects(table, scorer), table, arm)


def significance(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    rules = thresholds(plan)
    p = sign_flip_p(table.change(scorer, arm).mean(1), rules.seed)
    passed = passing_shuffles(table, plan, scorer, arm)
    rate, allowance = passed / rules.shuffles, f"at most {100 * rules.max_shuffle_pass_rate:g}% may"
    if isinstance(rules, StrictMeanEffectThresholds):
        # A large effect on one seed passes close to max_p of its shuffles, so the count alone is a coin toss.
        rate = rates.lower_bound(passed, rules.shuffles, rules.shuffle_confidence)
        allowance += ", beyond sampling error"
    holds = above(rules.max_p, p) and at_least(rules.max_shuffle_pass_rate, rate)
    sentence = (
        f"sign-flip p {p:.2g}; needs below {rules.max_p:g}. "
        f"{passed} of {rules.shuffles} label shuffles pass; {allowance}"
    )
    return Finding.of(holds, p, rules.max_p, sentence)


def passing_shuffles(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> int:
    """How many tables, with baseline and `arm` swapped in random pairs, meet P1, P2, P4 and the sign flip."""
    rules, effects = thresholds(plan), mean_effects(table, scorer)
    change, baseline = table.change(scorer, arm), table.values(scorer, "baseline")
    best_rival = max((effects[rival] for rival in table.random_arms if rival != arm), default=-np.inf)
    passed = 0
    for swaps in _swap_batches(change.shape, rules.shuffles, rules.seed):
        shuffled = effects[arm] - 2 * np.tensordot(swaps, change) / change.size
        # A swap also moves the baseline that the random features are measured from, and its SD.
        leads = shuffled > best_rival - (effects[arm] - shuffled) / 2 + TIE
        leads &= shuffled >= rules.min_effect.get(scorer, 0) - TIE
        swapped = swaps[leads] * change
        changes = change - 2 * swapped
        every_seed = changes.mean(1).min(1) >= rules.min_seed_effect - TIE
        for one, moved in zip(changes[every_seed], swapped[every_seed], strict=True):
            least = rules.least_effect(scorer, float((baseline + moved).std(ddof=1)))
            large = above(least, 0) and at_least(one.mean(), least)
            passed += large and above(rules.max_p, sign_flip_p(one.mean(1), rules.seed))
    return passed


def _swap_batches(shape: tuple[int, ...], shuffles: int, seed: int) -> Iterator[Floats]:
    """(shuffle, prompt, seed), with 1 where a pair is swapped. Batching changes no draw."""
    pairs = math.prod(shape)
    batch = max(1, CELLS_PER_SHUFFLE_BATCH // pairs)
    for start in range(0, shuffles, batch):
        yield _swaps(seed, start * pairs, (min(batch, shuffles - start), *shape))


@lru_cache(maxsize=1)
def _swaps(seed: int, skipped: int, shape: tuple[int, ...]) -> Floats:
    return (np.random.Generator(np.random.PCG64(seed).advance(skipped)).random(shape) < 0.5).astype(float)


def every_seed(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    by_seed, least = table.change(scorer, arm).mean(0), thresholds(plan).min_seed_effect
    weakest = float(by_seed.min())
    sentence = f"weakest seed ({table.seeds[by_seed.argmin()]}) {weakest:.2f}; needs at least {least:.2f}"
    return Finding.of(at_least(weakest, least), weakest, least, sentence)


EFFECT_RULES = (
    Rule(
        "P1",
        Role.CLAIM,
        effect,
        "Is the effect large enough?",
        "the score changes by {value}, and had to rise by {threshold}",
        pair_alone=True,
    ),
    Rule("P2", Role.CLAIM, rank, "Does it beat every control?", OUTRANKED),
    Rule("P3", Role.CLAIM, significance, "Is it more than chance?", "chance cannot be ruled out"),
    Rule(
        "P4",
        Role.CLAIM,
        every_seed,
        "Does it hold for every seed?",
        "under the weakest seed the effect is {value}, and had to reach {threshold}",
        pair_alone=True,
    ),
)
SUBJECT = Rule("P5", Role.CLAIM, subject_kept, "Does the subject survive?", SUBJECT_LOST, pair_alone=True)
WHOLE_IMAGE_RULES = (*EFFECT_RULES, SUBJECT)
