"""How far a reproduction may differ from a receipt."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from refute.base.tabular import Row
from refute.rules.table import Key, name_of

# Half precision and TF32 keep 11 bits. Over a deep network that grows to somewhat under 1%.
NORM_SHARE = 0.01
# A feature at the edge of the top k can fall on either side.
DENSITY_PATCHES, DENSITY_SHARE = 2, 0.02
# Scorers have no common scale, so scores are held to a share of the plan's threshold on them.
# No single image may stand in for an effect.
IMAGE_SHARE, LEAST_EFFECT_SHARE = 0.5, 0.1
# Either run's fast path may be 0.05 from the stock one.
LEAST_SCORE_TOLERANCE = 0.1
# Boxes that overlap this much, and whose areas are this close, are the same box.
SAME_BOX_IOU, SAME_BOX_AREA_SHARE = 0.9, 0.1
# The audit of a fast path allows an IoU of 0.98.
MEAN_AREA_SHARE = 0.02
# A near-tie can put another box first, or none.
OTHER_BOX_SHARE, OTHER_BOX_SHARE_OF_CLAIM, OTHER_BOX_SHARE_OF_CONTROL = 0.1, 0.25, 0.5
# A box this far over the detector's threshold was not missed through rounding.
BOX_SCORE = 0.1
# In float32 a near-tie between two tokens seldom sends a text another way. In half precision it often does.
OTHER_TEXT_SHARE = 0.1
# Of a gate's limit, and at least this much.
GATE_SHARE, LEAST_GATE_TOLERANCE = 0.1, 0.005


def output_tolerance(threshold: float) -> float:
    return max(LEAST_SCORE_TOLERANCE, IMAGE_SHARE * threshold)


def effect_tolerance(threshold: float, pairs: int) -> float:
    """Independent errors average out over pairs, and a bias between two machines does not."""
    shrunken = output_tolerance(threshold) * math.sqrt(2 / pairs)
    return max(LEAST_SCORE_TOLERANCE, LEAST_EFFECT_SHARE * threshold, shrunken)


@dataclass(frozen=True)
class Comparison:
    what: str
    difference: float
    tolerance: float
    # Where the difference is largest.
    where: str = ""

    @property
    def agrees(self) -> bool:
        return self.difference <= self.tolerance

    def __str__(self) -> str:
        where = f" ({self.where})" if self.where and self.difference else ""
        outcome = "agrees" if self.agrees else "DIFFERS"
        return f"{outcome:<8} {self.what}: {self.difference:.3g}, at most {self.tolerance:.3g} allowed{where}"


@dataclass
class Reproduction:
    study: str
    # What the study scores, as its plan names it.
    output: str
    pairs: list[tuple[str, int]]
    comparisons: list[Comparison] = field(default_factory=list)
    # What rounding could explain, but this machine cannot confirm.
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_worst(self, what: str, differences: Mapping[str, float], tolerance: float) -> None:
        if differences:
            where = max(differences, key=lambda name: abs(differences[name]))
            self.comparisons.append(Comparison(what, abs(differences[where]), tolerance, where))

    def compare_scores(
        self, column: str, rows: Mapping[Key, Row], keys: Iterable[Key], tries: list[list[float]], threshold: float
    ) -> None:
        """Each of `tries` has a score for each key. The nearest to the receipt's counts."""
        errors = {
            key: min((theirs - score for score in ours), key=abs)
            for key, *ours in zip(keys, *tries, strict=True)
            if (theirs := rows[key].number(column)) is not None and math.isfinite(theirs)
        }
        named = {name_of(key): error for key, error in errors.items()}
        self.add_worst(f"{column}, any {self.output}", named, output_tolerance(threshold))
        changes: dict[str, list[float]] = defaultdict(list)
        for (prompt, seed, arm), error in errors.items():
            if (prompt, seed, "baseline") in errors:
                changes[arm].append(error - errors[prompt, seed, "baseline"])
        effects = {arm: fmean(change) for arm, change in changes.items()}
        self.add_worst(f"{column}, any arm's effect", effects, effect_tolerance(threshold, len(self.pairs)))

    @property
    def differs(self) -> bool:
        return not all(comparison.agrees for comparison in self.comparisons)
