"""An arm: the part of a model that one condition of a study edits."""

from typing import NamedTuple


class Arm(NamedTuple):
    """With no feature, random direction or unit, it is the baseline."""

    name: str
    # The norm of what is added, for an edit that adds.
    magnitude: float = 0.0
    feature: int | None = None
    # The seed and the stream of a random direction.
    random: tuple[int, int] | None = None
    # Heads or neurons, numbered through the site's layers.
    units: tuple[int, ...] = ()

    @property
    def key(self) -> list[object]:
        return [self.magnitude, self.feature, self.random, *self.units]


BASELINE = Arm("baseline")
