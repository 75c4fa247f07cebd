"""The pooled regression  change in score = b[arm] + c x change in log area,  fitted from per-prompt sums."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Fit:
    # (weighting, arm); NaN where not estimable.
    effects: Floats
    # (weighting,)
    slope: Floats


def fit(score_change: Floats, size_change: Floats, prompt_weights: Floats) -> Fit:
    """One fit for each row of `prompt_weights`. Changes are (prompt, seed, arm), NaN for a dropped pair."""
    kept = ~(np.isnan(score_change) | np.isnan(size_change))
    # Centring within each arm keeps the sums of squares from cancelling.
    centre = np.where(kept, size_change, 0).sum((0, 1)) / np.maximum(kept.sum((0, 1)), 1)
    x = np.where(kept, size_change - centre, 0)
    y = np.where(kept, score_change, 0)
    n, sum_x, sum_y = (prompt_weights @ terms.sum(1) for terms in (kept.astype(float), x, y))
    sum_xx, sum_xy = (prompt_weights @ terms.sum((1, 2)) for terms in (x * x, x * y))
    present = np.maximum(n, 1)
    mean_x, mean_y = sum_x / present, sum_y / present
    spread = sum_xx - (mean_x * sum_x).sum(1)
    varies = spread > 1e-12 * sum_xx + 1e-18 * n.sum(1)
    slope = (sum_xy - (mean_x * sum_y).sum(1)) / np.where(varies, spread, np.nan)
    return Fit(np.where(n > 0, mean_y - slope[:, None] * (mean_x + centre), np.nan), slope)


@lru_cache(maxsize=4)
def bootstrap_weights(prompts: int, resamples: int, seed: int) -> Floats:
    """How often each prompt is drawn in each resample."""
    draws = np.random.default_rng(seed).integers(0, prompts, size=(resamples, prompts))
    cells = draws + prompts * np.arange(resamples)[:, None]
    return np.bincount(cells.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)
