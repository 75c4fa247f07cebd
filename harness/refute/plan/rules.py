"""The `[rules]` section of a plan: a rule set's name and each of its thresholds."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from refute import limits
from refute.plan.base import CodeReference, Name, Positive, Section, Seed

Probability = Annotated[float, Field(gt=0, lt=1)]
Resamples = Annotated[int, Field(ge=100, le=limits.RESAMPLES)]


class Thresholds(Section):
    # The detectors whose boxes the rules need, as columns of the score table.
    area_columns: ClassVar[tuple[str, ...]] = ()
    # Whether subject drop decides the verdict, or is only reported.
    gates_subject: ClassVar[bool] = False
    # Whether each scorer must first be shown to respond when the prompt asks for the concept.
    needs_sensitivity: ClassVar[bool] = False

    # Each scorer is in one of these two: in score points, or in SDs of its baseline scores.
    min_effect: dict[str, Positive] = {}
    min_effect_in_sd: dict[str, Positive] = {}
    max_subject_drop: float | None = None
    # Seeds the shuffles or the resamples.
    seed: Seed
    # The user's own rules, by name. Each must hold under every scorer.
    own: dict[Name, CodeReference] = {}

    def least_effect(self, scorer: str, baseline_sd: float) -> float:
        if scorer in self.min_effect:
            return self.min_effect[scorer]
        return self.min_effect_in_sd[scorer] * baseline_sd

    def sealing_advice(self, controls: int) -> list[str]:
        """What the author should know before this design is fixed."""
        return []


class WholeImageRules(Thresholds):
    gates_subject = True

    set: Literal["whole_image"]
    max_p: Probability
    shuffles: Resamples
    max_shuffle_pass_rate: Probability
    min_seed_effect: float
    max_subject_drop: float


class CropRules(Thresholds):
    area_columns = ("area",)

    set: Literal["crops"]
    max_dropped_pairs: int = Field(ge=0)
    resamples: Resamples
    lower_percentile: float = Field(gt=0, lt=50)
    matched_area_ratio: float = Field(gt=1)
    min_matched_pairs: int = Field(ge=1)
    # A box of at least this area fills the frame.
    full_frame_area: float = Field(gt=0, le=1)


Rules = Annotated[WholeImageRules | CropRules, Field(discriminator="set")]
