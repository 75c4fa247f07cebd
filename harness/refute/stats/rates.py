"""Exact (Clopper-Pearson) bounds on a rate, and Holm's adjustment."""

from collections.abc import Sequence
from itertools import accumulate


def lower_bound(events: int, trials: int, confidence: float) -> float:
    from scipy.special import betaincinv

    return float(betaincinv(events, trials - events + 1, 1 - confidence)) if events else 0.0


def interval(events: int, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    each_side = (1 + confidence) / 2
    return lower_bound(events, trials, each_side), 1 - lower_bound(trials - events, trials, each_side)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values, in the order given."""
    order = sorted(range(len(p_values)), key=p_values.__getitem__)
    steps = (min(1.0, (len(order) - place) * p_values[at]) for place, at in enumerate(order))
    adjusted = dict(zip(order, accumulate(steps, max), strict=True))
    return [adjusted[at] for at in range(len(order))]
