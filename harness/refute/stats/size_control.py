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
    # The slope is rise / run. Each is a sum of products within arms, divided by the number of prompts.
    rise: Floats
    run: Floats


def fit(score_change: Floats, size_change: Floats, prompt_weights: Floats, instrument: Floats | None = None) -> Fit:
    """One fit for each row of `prompt_weights`: least squares, or two-stage with an `instrument`.

    Changes and the instrument are (prompt, seed, arm). A NaN change marks a dropped pair.
    """
    kept = ~(np.isnan(score_change) | np.isnan(size_change))
    # Centring within each arm keeps the sums of squares from cancelling.
    centre = _mean(size_change, kept, (0, 1))
    x = np.where(kept, size_change - centre, 0)
    y = np.where(kept, score_change, 0)
    z = x if instrument is None else np.where(kept, instrument, 0)
    n, sum_x, sum_y = (prompt_weights @ terms.sum(1) for terms in (kept.astype(float), x, y))
    sum_z = sum_x if instrument is None else prompt_weights @ z.sum(1)
    sum_xx, sum_zz, sum_zx, sum_zy = (prompt_weights @ terms.sum((1, 2)) for terms in (x * x, z * z, z * x, z * y))
    absent, rounding = n == 0, 1e-18 * n.sum(1)
    # With thousands of weightings the time goes into allocating, so these arrays are reused.
    n[absent] = 1
    mean_z = sum_z / n
    rise, run = sum_zy - np.vecdot(mean_z, sum_y), sum_zx - np.vecdot(mean_z, sum_x)
    varies = (np.minimum(sum_xx, sum_zz) > rounding) & (np.abs(run) > 1e-12 * np.sqrt(sum_xx * sum_zz))
    slope = rise / np.where(varies, run, np.nan)
    effects = sum_y
    effects -= np.multiply(slope[:, None], sum_x, out=sum_x)
    effects /= n
    effects -= np.multiply(slope[:, None], centre[0], out=sum_x)
    effects[absent] = np.nan
    prompts = prompt_weights.sum(1)
    return Fit(effects, slope, rise / prompts, run / prompts)


def instrument_from(log_areas: Floats) -> Floats:
    """How far each image's log area departs from what its pair and its arm lead one to expect.

    All arms of a pair share one baseline, and so that baseline's detection error: comparing the steered
    images with each other leaves it out. An image with no area gets 0, which says nothing of the slope.
    """
    found = ~np.isnan(log_areas)
    for axes in [(2,), (0, 1), (2,)]:
        log_areas = np.where(found, log_areas - _mean(log_areas, found, axes), 0)
    return log_areas


def _mean(values: Floats, present: NDArray[np.bool_], axes: tuple[int, ...]) -> Floats:
    count: Floats = np.maximum(present.sum(axes, keepdims=True), 1.0)
    total: Floats = np.where(present, values, 0.0).sum(axes, keepdims=True)
    return total / count


@lru_cache(maxsize=4)
def bootstrap_weights(prompts: int, resamples: int, seed: int) -> Floats:
    """How often each prompt is drawn in each resample."""
    draws = np.random.default_rng(seed).integers(0, prompts, size=(resamples, prompts))
    cells = draws + prompts * np.arange(resamples)[:, None]
    return np.bincount(cells.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)


def percentile_interval(resampled: Floats, percentile: float) -> tuple[Floats, Floats]:
    """`numpy.percentile` over the first axis, from each end. A full sort is several times faster."""
    ordered = resampled.T.copy()
    ordered.sort()
    # NaN sorts last, and makes both ends NaN.
    ordered[np.isnan(ordered[:, -1])] = np.nan
    whole, part = divmod((len(resampled) - 1) * percentile / 100, 1)
    low, high = (
        (1 - part) * ends[:, int(whole)] + part * ends[:, int(whole) + 1] for ends in (ordered, ordered[:, ::-1])
    )
    return low, high
