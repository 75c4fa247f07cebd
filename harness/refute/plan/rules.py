"""The `[rules]` section of a plan: a rule set's name and each of its thresholds."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from refute.base import limits
from refute.base.project import NAME
from refute.plan.added_rules import Rival, Unchanged
from refute.plan.base import CodeReference, Label, Name, Positive, Section, Seed

Probability = Annotated[float, Field(gt=0, lt=1)]
Resamples = Annotated[int, Field(ge=100, le=limits.RESAMPLES)]


class Family(Section):
    """Studies that are tested together, so that one of them could rank first by luck."""

    # Each as CLAIM/STUDY, this study included.
    members: list[Annotated[str, Field(pattern=f"^{NAME}/{NAME}$")]] = Field(min_length=2)
    # The most that the chance of any lucky PASS among them may be.
    alpha: Probability

    @property
    def controls_needed(self) -> int:
        """With these, rank 1 survives Holm's adjustment whatever the other members find."""
        return math.ceil(round(len(self.members) / self.alpha, 6)) - 1

    def __str__(self) -> str:
        return f"a family of {len(self.members)} at alpha {self.alpha:g}"

    @model_validator(mode="after")
    def _no_repeats(self) -> Self:
        if len(set(self.members)) < len(self.members):
            raise ValueError("members must list each study once")
        return self


class Thresholds(Section):
    # The detectors whose boxes the rules need, as columns of the score table.
    area_columns: ClassVar[tuple[str, ...]] = ()
    # Whether subject drop decides the verdict, or is only reported.
    gates_subject: ClassVar[bool] = False
    # Further columns, whose rise from baseline to target is limited. Other arms need not be measured.
    gate_columns: ClassVar[tuple[str, ...]] = ()
    # Whether each scorer must first be shown to respond when the prompt asks for the concept.
    needs_sensitivity: ClassVar[bool] = False

    # Each scorer is in one of these two: in score points, or in SDs of its baseline scores.
    min_effect: dict[str, Positive] = {}
    min_effect_in_sd: dict[str, Positive] = {}
    max_subject_drop: float | None = None
    # The user's own rules, by name. Each must hold under every scorer.
    own: dict[Name, CodeReference] = {}
    family: Family | None = None
    # With it, planted fakes block only a PASS: where one that passes does as well as the target, or where most pass
    # and the target is not this many times the middle one. Without it, any fake that passes gives INVALID.
    fake_clearance: float | None = Field(default=None, ge=1)
    # Baselines are also scored with their middle enlarged by this ratio of areas.
    zoom_area: float | None = Field(default=None, gt=1, le=16)
    # The claim's crop study, which then rules out a close-up in this one's place.
    zoom_left_to: Name | None = None

    unchanged: dict[Label, Unchanged] = Field(default={}, max_length=limits.ADDED_RULES)
    # The target is also made at these shares of its edit, and each step up must add to the effect.
    doses: list[Probability] = Field(default=[], max_length=limits.ADDED_RULES)
    rivals: dict[Label, Rival] = Field(default={}, max_length=limits.ADDED_RULES)
    # Of each one-sided bound in those three kinds of rule.
    confidence: float = Field(default=0.95, ge=0.5, lt=1)

    @property
    def dose_arms(self) -> dict[str, float]:
        """Weakest first."""
        return {f"dose_{number}": share for number, share in enumerate(sorted(set(self.doses)), start=1)}

    @property
    def rival_arms(self) -> dict[str, Rival]:
        return {f"rival_{name}": rival for name, rival in self.rivals.items()}

    @property
    def retained_prompts(self) -> list[str]:
        """Those on which nothing may change."""
        return list(dict.fromkeys(prompt for one in self.unchanged.values() for prompt in one.prompts or ()))

    @property
    def zoom_decides(self) -> bool:
        return bool(self.zoom_area and not self.zoom_left_to)

    @property
    def stops_early(self) -> bool:
        """Never for crops, whose slope is fitted over every arm."""
        return False

    def size_limits(self, pairs: int) -> dict[str, float]:
        """What the gates on boxes allow in a test of this many pairs."""
        return {}

    @property
    def limits(self) -> dict[str, float]:
        """The most that an edit may cost, by column: as a drop in `subject`, or as a rise in any other."""
        drop = {} if self.max_subject_drop is None else {"subject": self.max_subject_drop}
        return drop | {column: getattr(self, f"max_{column}_rise") for column in self.gate_columns}

    def least_effect(self, scorer: str, baseline_sd: float) -> float:
        if scorer in self.min_effect:
            return self.min_effect[scorer]
        return self.min_effect_in_sd[scorer] * baseline_sd

    def chance_level(self, controls: int) -> str:
        """How often a feature that is no different from its controls ranks first."""
        chance = f"luck alone comes first 1 time in {controls + 1}"
        if not self.family:
            return chance
        members = len(self.family.members)
        return f"{chance}, or at most {members} times in {controls + 1} over its family of {members}"

    def sealing_advice(self, controls: int, prompts: int | None = None) -> list[str]:
        """What the author should know before this design is fixed."""
        advice = [f"Among its controls, {self.chance_level(controls)}."]
        if self.family:
            needs = f"{self.family} needs {self.family.controls_needed} controls"
            advice.append(f"Holm's adjustment: {needs}, and this plan has {controls}.")
        if self.zoom_decides:
            advice.append("With no crop study, it cannot PASS if a digital zoom alone moves a scorer by its threshold.")
        if prompts and (obstacle := self.why_it_cannot_pass(prompts)):
            advice.append(f"This design cannot pass: {obstacle}.")
        return advice

    def why_it_cannot_pass(self, prompts: int) -> str | None:
        return None


class MeanEffectThresholds(Thresholds):
    max_p: Probability
    shuffles: Resamples
    max_shuffle_pass_rate: Probability
    # Seeds the shuffles, and the sign flips where they are sampled.
    seed: Seed
    min_seed_effect: float
    # The baseline and the target are made first. If they settle a FAIL, no other arm is made.
    stop_early: bool = False

    @property
    def stops_early(self) -> bool:
        """Without a clearance a fake could still give INVALID, and the user's own rule may read any arm."""
        return bool(self.stop_early and self.fake_clearance and not self.own)

    def why_it_cannot_pass(self, prompts: int) -> str | None:
        from refute.stats.sign_flip import smallest_p

        if (least := smallest_p(prompts)) < self.max_p:
            return None
        return (
            f"with {prompts} prompts the sign-flip p is at least {least:.2g}, and P3 needs it below "
            f"{self.max_p:g}. Change data.prompts or rules.max_p"
        )


class StrictMeanEffectThresholds(MeanEffectThresholds):
    # Of the lower bound on the shuffles' pass rate, which is what must stay within its limit.
    shuffle_confidence: float = Field(ge=0.5, lt=1)


class WholeImageRules(MeanEffectThresholds):
    gates_subject = True

    set: Literal["whole_image"]
    max_subject_drop: float


class StrictWholeImageRules(StrictMeanEffectThresholds):
    gates_subject = True
    needs_sensitivity = True

    set: Literal["whole_image_strict"]
    max_subject_drop: float


class SampledTextRules(StrictMeanEffectThresholds):
    gates_subject = True
    gate_columns = ("repeats", "nll")

    set: Literal["sampled_text"]
    max_subject_drop: float
    # In the share of a text's token pairs that repeat an earlier one.
    max_repeats_rise: float = Field(ge=0, lt=1)
    # In nats a token, under the fluency model.
    max_nll_rise: float = Field(ge=0)


class NextTokenRules(StrictMeanEffectThresholds):
    set: Literal["next_token"]
    max_subject_drop: None = None


class CropThresholds(Thresholds):
    max_dropped_pairs: int = Field(ge=0)
    lower_percentile: float = Field(gt=0, lt=50)
    matched_area_ratio: float = Field(gt=1)
    min_matched_pairs: int = Field(ge=1)
    # A box of at least this area fills the frame.
    full_frame_area: float = Field(gt=0, le=1)


class CropRules(CropThresholds):
    area_columns = ("area",)

    set: Literal["crops"]
    resamples: Resamples
    seed: Seed


class StrictCropRules(CropThresholds):
    area_columns = ("area", "area_2")
    gates_subject = True
    needs_sensitivity = True

    set: Literal["crops_strict"]
    max_subject_drop: float
    # The target may scale the area by this, or by its inverse.
    max_area_ratio: float = Field(gt=1)
    max_full_frame_share: float = Field(ge=0, lt=1)
    # Errors that both detectors share flatten the slope, so it may be this many times what was fitted.
    slope_margin: float = Field(ge=1)

    def size_limits(self, pairs: int) -> dict[str, float]:
        return {
            "log_area": math.log(self.max_area_ratio),
            "dropped": self.max_dropped_pairs / pairs,
            "full_frame": self.max_full_frame_share,
            "resized": max(1 - self.min_matched_pairs / pairs, 0),
        }


def _suits_the_design(rules: Thresholds, plan: ValidationInfo) -> Thresholds:
    """Sealing cannot be undone, so a design that no result could satisfy is refused before it."""
    controls, data = plan.data.get("controls"), plan.data.get("data")
    if controls and rules.family and controls.count < (needed := rules.family.controls_needed):
        raise ValueError(
            f"{rules.family} needs {needed} controls for rank 1 to survive Holm's adjustment, "
            f"and controls.count is {controls.count}. Raise it."
        )
    strict = isinstance(rules, StrictMeanEffectThresholds)
    if strict and data and (obstacle := rules.why_it_cannot_pass(len(data.prompts))):
        raise ValueError(f"no claim could pass: {obstacle}.")
    return rules


ImageRules = Annotated[
    WholeImageRules | CropRules | StrictWholeImageRules | StrictCropRules,
    Field(discriminator="set"),
    AfterValidator(_suits_the_design),
]
TextRules = Annotated[SampledTextRules | NextTokenRules, Field(discriminator="set"), AfterValidator(_suits_the_design)]
