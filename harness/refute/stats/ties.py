"""Comparisons in which rounding cannot decide a verdict."""

import numpy as np
from numpy.typing import ArrayLike

TIE = 1e-9


def at_least(value: float, threshold: float) -> bool:
    return bool(value >= threshold - TIE)


def above(value: float, threshold: float) -> bool:
    return bool(value > threshold + TIE)


def rank(value: float, rivals: ArrayLike) -> int:
    """1 if `value` is above every rival. A tie counts against it."""
    return 1 + int(np.count_nonzero(np.asarray(rivals) >= value - TIE))
