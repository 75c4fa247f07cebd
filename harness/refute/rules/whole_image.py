"""P1 to P5: the rules of a study that scores whole images."""

from functools import lru_cache

import numpy as np

from refute.plan.rules import WholeImageRules
from refute.plan.schema import Plan
from refute.rules.base import Role, Rule, baseline_sd, large_enough, ranks_first, subject_kept
from refute.scores import ScoreTable
from refute.stats.sign_flip import sign_flip_p
from refute.stats.ties import TIE, above, at_least
from refute.verdict import Finding

CELLS_PER_SHUFFLE_BATCH = 2**20


def thresholds(plan: Plan) -> WholeImageRules:
    assert isinstance(plan.rules, WholeImageRules)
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
    holds = above(rules.max_p, p) and at_least(rules.max_shuffle_pass_rate, passed / rules.shuffles)
    sentence = (
        f"sign-flip p {p:.2g}; needs below {rules.max_p:g}. {passed} of {rules.shuffles} "
        f"label shuffles pass; at most {100 * rules.max_shuffle_pass_rate:g}% may"
    )
    return Finding.of(holds, p, rules.max_p, sentence)


def passing_shuffles(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> int:
    """How many tables, with baseline and `arm` swapped in random pairs, meet P1, P2, P4 and the sign flip."""
    rules, effects = thresholds(plan), mean_effects(table, scorer)
    change = table.change(scorer, arm)
    least = rules.least_effect(scorer, baseline_sd(table, scorer))
    best_rival = max((effects[rival] for rival in table.random_arms if rival != arm), default=-np.inf)
    rng = np.random.default_rng(rules.seed)
    batch = max(1, CELLS_PER_SHUFFLE_BATCH // change.size)
    passed = 0
    for start in range(0, rules.shuffles, batch):
        swapped = rng.random((min(batch, rules.shuffles - start), *change.shape)) < 0.5
        changes = np.where(swapped, -change, change)
        shuffled = changes.mean((1, 2))
        # A swap also moves the baseline that the random features are measured from.
        rival = best_rival - (effects[arm] - shuffled) / 2
        every_seed = changes.mean(1).min(1) >= rules.min_seed_effect - TIE
        contenders = changes[(shuffled >= least - TIE) & (shuffled > rival + TIE) & every_seed]
        passed += sum(above(rules.max_p, sign_flip_p(one.mean(1), rules.seed)) for one in contenders)
    return passed


def every_seed(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    by_seed, least = table.change(scorer, arm).mean(0), thresholds(plan).min_seed_effect
    weakest = float(by_seed.min())
    sentence = f"weakest seed ({table.seeds[by_seed.argmin()]}) {weakest:.2f}; needs at least {least:.2f}"
    return Finding.of(at_least(weakest, least), weakest, least, sentence)


CLAIM_RULES = (
    Rule("P1", Role.CLAIM, effect),
    Rule("P2", Role.CLAIM, rank),
    Rule("P3", Role.CLAIM, significance),
    Rule("P4", Role.CLAIM, every_seed),
    Rule("P5", Role.CLAIM, subject_kept),
)
