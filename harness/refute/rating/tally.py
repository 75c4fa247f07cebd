"""Count answers against the key. The unit is the pair: more raters sharpen its vote, but add no trials."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from refute.rating.formats import Answers, Key
from refute.stats.sign_flip import sign_flip_p

# Signs are sampled only above 20 prompts.
FLIP_SEED = 0


def binomial_p(successes: int, trials: int) -> float:
    """The chance of at least this many heads from a fair coin, in whole numbers until the last step."""
    return float(sum(comb(trials, heads) for heads in range(successes, trials + 1)) / 2**trials)


def two_sided_p(successes: int, trials: int) -> float:
    return min(1.0, 2 * binomial_p(max(successes, trials - successes), trials))


@dataclass(frozen=True)
class Vote:
    """All the answers on one real pair."""

    prompt: str
    images: frozenset[str]
    answers: int
    # Both are 0 where the two images are the same: a lucky guess is no evidence.
    for_steered: int
    for_baseline: int
    seen_before: bool

    @property
    def lead(self) -> int:
        return self.for_steered - self.for_baseline


@dataclass(frozen=True)
class Tally:
    pairs: int
    # Distinct pairs with a majority, and those where it chose the steered image.
    decided: int
    steered: int
    # Of all answers.
    share: float

    @property
    def p(self) -> float:
        return binomial_p(self.steered, self.decided)


def votes(key: Key, answers: Sequence[Answers]) -> list[Vote]:
    found = []
    for pair, *choices in zip(key.pairs, *(one.choices for one in answers), strict=True):
        if pair.steered:
            picks = Counter(choice.side == pair.steered for choice in choices if pair.left != pair.right)
            images, seen = frozenset((pair.left, pair.right)), any(choice.seen_before for choice in choices)
            found.append(Vote(pair.prompt, images, len(choices), picks[True], picks[False], seen))
    return found


def tally(cast: Sequence[Vote]) -> Tally:
    # Seeds that gave the very same two images are one trial.
    leads: dict[frozenset[str], int] = defaultdict(int)
    for vote in cast:
        leads[vote.images] += vote.lead
    return Tally(
        pairs=len(cast),
        decided=sum(lead != 0 for lead in leads.values()),
        steered=sum(lead > 0 for lead in leads.values()),
        share=sum(vote.for_steered for vote in cast) / sum(vote.answers for vote in cast),
    )


def by_prompt(cast: Sequence[Vote]) -> dict[str, list[Vote]]:
    groups = defaultdict(list)
    for vote in sorted(cast, key=lambda vote: vote.prompt):
        groups[vote.prompt].append(vote)
    return groups


def prompt_p(cast: Sequence[Vote]) -> float:
    leads = [sum(vote.lead for vote in group) for group in by_prompt(cast).values()]
    return sign_flip_p(np.array(leads, dtype=float), FLIP_SEED)


def agreement(key: Key, answers: Sequence[Answers]) -> tuple[float, float | None]:
    """How often two raters chose the same side of a real pair, and Fleiss's kappa on those sides."""
    left = np.array([[choice.side == "left" for choice in one.choices] for one in answers])
    left = left[:, [pair.steered is not None for pair in key.pairs]]
    observed = float(np.mean([(first == second).mean() for first, second in combinations(left, 2)]))
    chance = float(left.mean() ** 2 + (1 - left.mean()) ** 2)
    return observed, (observed - chance) / (1 - chance) if chance < 1 else None
