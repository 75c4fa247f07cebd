"""The plan of a study that scores images."""

from typing import Literal, Self

from pydantic import Field, model_validator

from refute.plan.design import Intervention
from refute.plan.models import GeneratorSpec, Measure, ScorerSpec
from refute.plan.rules import ImageRules
from refute.plan.schema import ControlKind, Plan, ScorerName

GENERATION_SECTIONS = ("model", "featurizer", "intervention", "reference", "calibration")
BOX_COLUMNS = ["box_left", "box_top", "box_right", "box_bottom", "box_score"]
FILE_HASH = "file_sha256"


class ImagePlan(Plan):
    reserved_columns = Plan.reserved_columns | {"area", "area_2", "image", "file"}

    kind: Literal["steering"] = "steering"
    model: GeneratorSpec | None = None
    intervention: Intervention | None = None
    measure: Measure
    # The first also measures the subject.
    scorers: dict[ScorerName, ScorerSpec] = Field(min_length=1)
    rules: ImageRules

    @property
    def output(self) -> str:
        return "image"

    @property
    def control_kind(self) -> ControlKind | None:
        if not self.featurizer:
            return None
        return ControlKind.ISOTROPIC if self.featurizer.kind == "direction" else ControlKind.FEATURES

    @property
    def needs_gpu(self) -> bool:
        """Whether it makes images with any generator but one that is small enough to ship in a package."""
        return self.model is not None and self.model.package is None

    @property
    def origin_columns(self) -> list[str]:
        return BOX_COLUMNS * bool(self.detector) + [FILE_HASH] * bool(self.images)

    @property
    def judged_texts(self) -> dict[str, list[str]]:
        texts = {f"scorers.{name}": [self.measure.positive, self.measure.negative] for name in self.scorers}
        texts[f"scorers.{self.first_scorer}"] += self.data.prompts
        texts[f"scorers.{self.first_scorer}"] += self.calibration.prompts if self.calibration else []
        detectors = {"detector": self.detector, "detector_2": self.detector_2}
        return texts | {section: spec.queries for section, spec in detectors.items() if spec}

    @model_validator(mode="after")
    def _has_one_image_source(self) -> Self:
        for section in GENERATION_SECTIONS:
            if self.images and getattr(self, section):
                raise ValueError(f"[images] takes the place of [{section}]: remove one of them")
            if not self.images and not getattr(self, section):
                raise ValueError(f"[{section}] is missing. Add it, or give existing images in [images].")
        return self

    @model_validator(mode="after")
    def _intervention_can_be_made(self) -> Self:
        if self.model and self.intervention:
            if max(self.intervention.at_steps or [0]) >= self.model.steps:
                raise ValueError(f"intervention.at_steps: choose from 0 to {self.model.steps - 1}")
            if self.intervention.strength == "calibrated" and self.rules.max_subject_drop is None:
                raise ValueError("rules.max_subject_drop is missing. Calibration needs it to choose a strength.")
        return self

    @model_validator(mode="after")
    def _rules_have_their_inputs(self) -> Self:
        if tuple(self.detectors) != self.rules.area_columns:
            needs = ["no detector", "[detector] alone", "[detector] and [detector_2]"]
            raise ValueError(f"the {self.rules.set} rules take {needs[len(self.rules.area_columns)]}")
        if bool(self.detectors) != (self.measure.crop_scale is not None):
            raise ValueError("measure.crop_scale is required with a detector, and has no use without one")
        if self.rules.needs_sensitivity and self.calibration and not self.calibration.sensitivity:
            raise ValueError(
                f"calibration.sensitivity is missing. The {self.rules.set} rules need it, such as "
                '{ present = "{prompt} with its mouth wide open" }.'
            )
        return self
