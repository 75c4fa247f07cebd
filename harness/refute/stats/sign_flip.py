"""One-sided sign-flip test on per-prompt effects."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from refute.stats.ties import TIE

Floats = NDArray[np.float64]
EXACT_UP_TO = 20
SAMPLED_FLIPS = 9_999


def sign_flip_p(effects: Floats, seed: int) -> float:
    """The share of sign patterns whose mean is at least the observed one."""
    count = len(effects)
    observed = effects.sum() - TIE * count
    if count > EXACT_UP_TO:
        reached = np.count_nonzero(_sampled_signs(count, seed) @ effects >= observed)
        # The observed pattern counts as one draw, so p is never 0.
        return float((reached + 1) / (SAMPLED_FLIPS + 1))
    # Every pattern is a pattern on one half plus a pattern on the other: 2 x 2^10 sums cover all 2^20.
    left, right = (_all_signs(len(half)) @ half for half in np.split(effects, [count // 2]))
    short = np.searchsorted(np.sort(right), observed - left).sum()
    return float(1 - short / 2**count)


def smallest_p(count: int) -> float:
    return 1 / (SAMPLED_FLIPS + 1) if count > EXACT_UP_TO else 0.5**count


@lru_cache
def _all_signs(count: int) -> Floats:
    return np.where(np.arange(2**count)[:, None] >> np.arange(count) & 1, -1.0, 1.0)


@lru_cache(maxsize=1)
def _sampled_signs(count: int, seed: int) -> Floats:
    return np.random.default_rng(seed).choice([-1.0, 1.0], size=(SAMPLED_FLIPS, count))
