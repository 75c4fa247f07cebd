"""The plan of a steering study, and the checks that span its sections."""

from itertools import combinations
from typing import Annotated, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from refute.base import limits, usercode
from refute.base.tabular import fold
from refute.plan.base import BasePlan
from refute.plan.design import Calibration, Controls, Data, ExistingImages, Intervention, Prompts
from refute.plan.models import DetectorSpec, FeaturizerSpec, GeneratorSpec, Measure, ScorerSpec, Source
from refute.plan.rules import Rules

FIXED_ARMS = ("baseline", "target", "planted")
RESERVED_COLUMNS = {"prompt", "seed", "arm", "subject", "area", "area_2", "image", "format", "file", "whole"}
GENERATION_SECTIONS = ("model", "featurizer", "intervention", "reference", "calibration")


class Plan(BasePlan):
    kind: Literal["steering"] = "steering"
    model: GeneratorSpec | None = None
    featurizer: FeaturizerSpec | None = None
    intervention: Intervention | None = None
    images: ExistingImages | None = None
    data: Data
    # Prompts on which the median patch norm and the densities are measured.
    reference: Prompts | None = None
    calibration: Calibration | None = None
    controls: Controls
    measure: Measure
    # The first also calibrates and measures the subject.
    scorers: dict[Annotated[str, Field(pattern="^[a-z][a-z0-9_]*$")], ScorerSpec] = Field(min_length=1)
    detector: DetectorSpec | None = None
    detector_2: DetectorSpec | None = None
    rules: Rules

    _files: dict[str, bytes] = PrivateAttr(default_factory=dict)

    @property
    def files(self) -> dict[str, bytes]:
        """The contents of `named_files`, as they were when the plan was read."""
        return self._files

    @property
    def arm_count(self) -> int:
        return len(FIXED_ARMS) + self.controls.count

    @property
    def first_scorer(self) -> str:
        return next(iter(self.scorers))

    @property
    def needs_gpu(self) -> bool:
        """Whether it makes images with any generator but one that is small enough to ship in a package."""
        return self.model is not None and self.model.package is None

    @property
    def prompt_sets(self) -> dict[str, list[str]]:
        """Every prompt that the generator is given, by its section."""
        parts = {"data": self.data, "calibration": self.calibration, "reference": self.reference}
        sets = {name: list(part.prompts) for name, part in parts.items() if part}
        if self.calibration and (sensitivity := self.calibration.sensitivity):
            sets["calibration"] += [text for prompt in self.calibration.prompts for text in sensitivity.prompts(prompt)]
        return sets

    @property
    def judged_texts(self) -> dict[str, list[str]]:
        """The plan's texts that each measuring model must take whole, by its section."""
        texts = {f"scorers.{name}": [self.measure.positive, self.measure.negative] for name in self.scorers}
        texts[f"scorers.{self.first_scorer}"] += self.data.prompts + (
            self.calibration.prompts if self.calibration else []
        )
        detectors = {"detector": self.detector, "detector_2": self.detector_2}
        return texts | {section: spec.queries for section, spec in detectors.items() if spec}

    @property
    def detectors(self) -> dict[str, DetectorSpec]:
        """Detectors by the column of the score table that each fills."""
        specs = {"area": self.detector, "area_2": self.detector_2}
        return {column: spec for column, spec in specs.items() if spec}

    @property
    def sources(self) -> dict[str, Source]:
        """Every model by the section that pins it, the small featurizer first."""
        sections: dict[str, Source | None] = {"featurizer": self.featurizer, "model": self.model}
        sections |= {f"scorers.{name}": spec for name, spec in self.scorers.items()}
        sections |= {"detector": self.detector, "detector_2": self.detector_2}
        return {section: source for section, source in sections.items() if source}

    def named_files(self) -> list[str]:
        code = [source.code for source in self.sources.values() if source.code]
        files = [usercode.source_file(reference) for reference in [*code, *self.rules.own.values()]]
        if self.intervention and self.intervention.mask.image:
            files.append(self.intervention.mask.image)
        if self.images:
            files.append(self.images.manifest)
        return files

    @model_validator(mode="after")
    def _has_one_image_source(self) -> Self:
        for section in GENERATION_SECTIONS:
            if self.images and getattr(self, section):
                raise ValueError(f"[images] takes the place of [{section}]: remove one of them")
            if not self.images and not getattr(self, section):
                raise ValueError(f"[{section}] is missing. Add it, or give existing images in [images].")
        return self

    @model_validator(mode="after")
    def _prompt_sets_are_disjoint(self) -> Self:
        folded = {name: set(map(fold, prompts)) for name, prompts in self.prompt_sets.items()}
        for first, second in combinations(folded, 2):
            if shared := sorted(folded[first] & folded[second]):
                raise ValueError(f"{first}.prompts and {second}.prompts share {shared[0]!r}. Keep it in one.")
        return self

    @model_validator(mode="after")
    def _features_exist(self) -> Self:
        if not (self.model and self.featurizer and self.intervention):
            return self
        features, target = self.featurizer.features, self.intervention.feature
        for field, feature in [("intervention.feature", target)] + [
            ("controls.named", named) for named in self.controls.named
        ]:
            if feature >= features:
                raise ValueError(f"{field}: {feature} is out of range. Choose from 0 to {features - 1}.")
        if target in self.controls.named:
            raise ValueError(f"controls.named: {target} is the claimed feature. Remove it.")
        if self.featurizer.kind == "direction" and self.controls.named:
            raise ValueError("controls.named: a plain direction has random directions as controls. Remove it.")
        if self.featurizer.kind != "direction" and self.controls.count >= features:
            raise ValueError(f"controls.count: the featurizer has only {features - 1} other features")
        if max(self.intervention.at_steps or [0]) >= self.model.steps:
            raise ValueError(f"intervention.at_steps: choose from 0 to {self.model.steps - 1}")
        if self.intervention.strength == "calibrated" and self.rules.max_subject_drop is None:
            raise ValueError("rules.max_subject_drop is missing. Calibration needs it to choose a strength.")
        return self

    @model_validator(mode="after")
    def _rules_have_their_inputs(self) -> Self:
        if reserved := sorted(RESERVED_COLUMNS & set(self.scorers)):
            raise ValueError(f"scorers.{reserved[0]}: the score table uses that name. Choose another.")
        if sorted([*self.rules.min_effect, *self.rules.min_effect_in_sd]) != sorted(self.scorers):
            raise ValueError(
                "rules.min_effect and rules.min_effect_in_sd must between them name each scorer once: "
                + ", ".join(self.scorers)
            )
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

    @model_validator(mode="after")
    def _fits_the_limits(self) -> Self:
        if len(self.data.prompts) < 2:
            raise ValueError("data.prompts: uncertainty is measured between prompts, so list at least 2")
        sizes = [("data", self.data, self.arm_count), ("reference", self.reference, 1)]
        if self.calibration:
            sizes.append(("calibration", self.calibration, 1 + len(self.calibration.strengths)))
        for section, part, arms in sizes:
            if part and (images := len(part.prompts) * len(part.seeds) * arms) > limits.IMAGES:
                raise ValueError(f"{section}: {images:,} images is over the limit of {limits.IMAGES:,}")
        return self
