"""The plan of a human check, and who is due to rate under it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from refute.base.errors import SealError
from refute.base.tabular import fold
from refute.plan.base import BasePlan, Name, Section, Seed, Text
from refute.plan.deviations import Deviation

MAX_PAIRS = 1_000
MAX_RATERS = 100
# The keys of a deviation's details that record a replacement.
REPLACED, REPLACEMENT = "rater", "replaced_by"


def same_name(name: str) -> str:
    """What `Rater 1` and `rater_1` have in common."""
    return fold(name.replace("_", " ").replace("-", " "))


class HumanRules(Section):
    max_p: float = Field(gt=0, lt=0.5)
    min_share: float = Field(ge=0.5, le=1)
    # A prompt's pairs are not independent, so by default the test must also hold with prompts as its units.
    by_prompt: bool = True


class HumanPlan(BasePlan):
    kind: Literal["human"]
    # The parent study whose baseline and target images are rated.
    images_from: Name
    # Some of that study's seeds. Default: all.
    seeds: Annotated[list[Seed], Field(min_length=1)] | None = None
    # If the claim is true, its answer is the steered image.
    question: Text
    raters: list[Text] = Field(min_length=1, max_length=MAX_RATERS)
    catch_pairs: int = Field(ge=0, le=MAX_PAIRS)
    rules: HumanRules

    @model_validator(mode="after")
    def _pins_its_images(self) -> Self:
        if not self.amendment or self.images_from not in self.amendment.parents:
            raise ValueError(
                f"images_from names {self.images_from!r}: add it to [amendment.parents], with its plan's hash"
            )
        if self.amendment.follows_up:
            raise ValueError("amendment.follows_up: a human check takes no other study's place. Remove it.")
        return self

    @model_validator(mode="after")
    def _raters_differ(self) -> Self:
        if len(set(map(same_name, self.raters))) < len(self.raters):
            raise ValueError("raters: list each rater once")
        return self


def replacements(deviations: tuple[Deviation, ...]) -> list[tuple[str, str]]:
    details = (deviation.details for deviation in deviations)
    return [(one[REPLACED], one[REPLACEMENT]) for one in details if {REPLACED, REPLACEMENT} <= one.keys()]


def roster(plan: HumanPlan, replaced: list[tuple[str, str]]) -> list[str]:
    """The plan's raters, after each replacement in turn."""
    raters, ever = list(plan.raters), set(map(same_name, plan.raters))
    for old, new in replaced:
        if old not in raters:
            raise SealError(f"{old} cannot be replaced: the raters are {', '.join(raters)}")
        if same_name(new) in ever:
            raise SealError(f"{new} cannot replace {old}: that name has been on the list. Choose a new one.")
        raters[raters.index(old)] = new
        ever.add(same_name(new))
    return raters
