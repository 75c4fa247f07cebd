"""Intervals from leaving out one prompt at a time.

An array of estimates has the whole table's first, then one without each prompt, as `weights` orders them.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@lru_cache(maxsize=4)
def weights(prompts: int) -> Floats:
    return np.vstack([np.ones(prompts), 1 - np.eye(prompts)])


def interval(estimates: Floats, tail: float) -> tuple[Floats, Floats]:
    """The t interval with the probability `tail` on each side."""
    half_width = np.sqrt(np.square(_scaled_deviations(estimates, tail)).sum(0))
    return estimates[0] - half_width, estimates[0] + half_width


def ratio_interval(numerators: Floats, denominators: Floats, tail: float) -> tuple[float, float] | None:
    """Fieller's interval: each ratio r for which the interval of numerator - r x denominator holds 0.

    It stays honest when the denominator is weak. None unless the denominator's own interval is above 0.
    """
    deviations = _scaled_deviations(np.column_stack([numerators, denominators]), tail)
    whole = np.array([numerators[0], denominators[0]])
    (constant, middle), (_, square) = np.outer(whole, whole) - deviations.T @ deviations
    if not (square > 0 and denominators[0] > 0):
        return None
    root = np.sqrt(max(middle**2 - square * constant, 0))
    return float((middle - root) / square), float((middle + root) / square)


def _scaled_deviations(estimates: Floats, tail: float) -> Floats:
    """Their squares sum to the squared half-width of the interval."""
    from scipy.special import stdtrit

    left_out = estimates[1:]
    prompts = len(left_out)
    scale: float = -stdtrit(prompts - 1, tail) * np.sqrt((prompts - 1) / prompts)
    deviations: Floats = left_out - left_out.mean(0)
    return scale * deviations
