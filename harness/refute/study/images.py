"""An experiment whose outputs are images: whole, or cropped to what a detector finds."""

from collections.abc import Sequence

from refute.base.files import json_digest
from refute.base.pictures import Crop, Detection, decode_png
from refute.compute.jobs import Detect, Generate, Score, even_batch
from refute.models.arms import Arm
from refute.plan.images import BOX_COLUMNS, ImagePlan
from refute.study.experiment import SENSITIVITY, Columns, Experiment, Order, Unit, by_arms, in_groups, rounded

AUDIT_IMAGES = 4
ZOOMED = "zoomed baselines"
BOX_FIELDS = [column.removeprefix("box_") for column in BOX_COLUMNS]


class ImageExperiment(Experiment):
    plan: ImagePlan
    audit_images: tuple[str, ...] = ()

    def generate_each(self, orders: Sequence[Order], phase: str) -> list[Unit]:
        """The first call's images are the ones that audit the scorers and detectors."""
        units = super().generate_each(orders, phase)
        if not self.audit_images:
            images = [image for unit in units for image in unit.outputs.values()]
            self.audit_images = tuple(images[:: max(1, len(images) // AUDIT_IMAGES) | 1][:AUDIT_IMAGES])
        return units

    def _jobs(self, orders: Sequence[Order]) -> list[Generate]:
        """Where there are few arms, as in calibration, several pairs share a batch."""
        jobs = []
        for arms, pairs in by_arms(orders).items():
            alone = [Generate(self._context, self.setup, (pair,), arms) for pair in pairs]
            most = (self.batch or 1) // len(arms)
            # Images that were made a pair at a time are kept: remade in a batch, they could round differently.
            if most < 2 or all(self.session.store.read_entry(job.key) for job in alone):
                jobs += alone
                continue
            size = even_batch(len(pairs), most)
            groups = [tuple(pairs[start : start + size]) for start in range(0, len(pairs), size)]
            jobs += [Generate(self._context, self.setup, group, arms, spare=size - len(group)) for group in groups]
        return jobs

    def _audit_pairs(self) -> tuple[tuple[str, int], ...]:
        assert self.plan.calibration
        pairs = self.plan.calibration.pairs()
        return pairs[0], pairs[-1]

    def first_made(self, unit: Unit, target: Arm) -> float:
        """The image may also have been made as another claim's control."""
        written = self.session.store.image_path(unit.outputs[target.name]).stat().st_mtime
        return min(written, super().first_made(unit, target))

    def _target_key(self, prompt: str, seed: int, target: Arm) -> str:
        return json_digest(["target", self.setup.identity, prompt, seed, target.key])

    def whole_columns(self, units: Sequence[Unit], phase: str) -> Columns:
        rows = self.score(self.plan.first_scorer, units, phase, subject=True)
        return {"whole": rounded(rows), "subject": rounded(rows, 1)}

    def subjects(self, units: Sequence[Unit], phase: str) -> list[float]:
        return self.whole_columns(units, phase)["subject"]

    def study_columns(self, units: Sequence[Unit], phase: str, whole: Columns | None = None) -> Columns:
        """An image with no detection is scored whole, for an exploratory figure."""
        plan = self.plan
        columns: Columns = {}
        boxes = {column: self.detect(column, units, phase) for column in plan.detectors}
        crops = (
            [box.crop(plan.measure.crop_scale) if box else None for box in boxes["area"]]
            if plan.measure.crop_scale
            else None
        )
        for scorer in plan.scorers:
            if whole and not crops and scorer == plan.first_scorer:
                columns[scorer] = whole["whole"]
            else:
                columns[scorer] = rounded(self.score(scorer, units, phase, crops))
        for scorer, column in plan.zoom_columns.items() if phase != SENSITIVITY else ():
            zoomed = iter(self.zoomed(scorer, units, phase))
            columns[column] = [next(zoomed) if arm == "baseline" else None for unit in units for arm in unit.outputs]
        for column, found in boxes.items():
            columns[column] = [box and float(f"{box.area:.8g}") for box in found]
        for name in BOX_FIELDS if boxes else ():
            columns[f"box_{name}"] = [box and round(getattr(box, name), 4) for box in boxes["area"]]
        return columns

    def zoomed(self, scorer: str, units: Sequence[Unit], phase: str) -> list[float]:
        """The score of each baseline's middle, which the scorer enlarges to its usual size."""
        assert self.plan.rules.zoom_area
        baselines = [unit.only(["baseline"]) for unit in units]
        sizes = (decode_png(self.session.store.read_image(unit.outputs["baseline"])).size for unit in units)
        crops = [Crop.middle(*size, 1 / self.plan.rules.zoom_area) for size in sizes]
        return rounded(self.score(scorer, baselines, phase, crops))

    def detect(self, column: str, units: Sequence[Unit], phase: str) -> list[Detection | None]:
        """Each image's best box, or None if it does not pass the threshold. A rehearsal keeps every box."""
        model = self.models["detector" + column.removeprefix("area")]
        threshold = -1.0 if self.session.settings.rehearse else self.plan.detectors[column].threshold
        groups = in_groups(units, self.batch or 1)
        jobs = [Detect(self._context, model, *self._subjects(group)) for group in groups]
        boxes = (Detection(*row) for row in self._measure(jobs, groups, phase, model.section))
        return [box if box.score > threshold and box.area > 0 else None for box in boxes]

    def score(
        self,
        scorer: str,
        units: Sequence[Unit],
        phase: str,
        crops: Sequence[Crop | None] | None = None,
        *,
        subject: bool = False,
    ) -> list[list[float]]:
        """Each image's [score], or [score, subject]. Without `crops`, of the whole image."""
        if not (subject and self.plan.gates):
            return self._score(f"scorers.{scorer}", units, phase, crops, subject=subject)
        subjects = self._score(self.plan.subject_section, units, phase, crops, subject=True)
        return [[own[0], row[1]] for own, row in zip(self.score(scorer, units, phase, crops), subjects, strict=True)]

    def _score(
        self, section: str, units: Sequence[Unit], phase: str, crops: Sequence[Crop | None] | None, *, subject: bool
    ) -> list[list[float]]:
        model, texts = self.models[section], (self.plan.measure.positive, self.plan.measure.negative)
        scorer = section.removeprefix("scorers.")
        shown = "whole images" if not crops else "crops" if self.plan.detector else ZOOMED
        groups, jobs, start = in_groups(units, self.batch or 1), [], 0
        for group in groups:
            prompts = tuple(self.plan.data.subject_of(unit.prompt) for unit in group for _ in unit.outputs)
            cut = tuple(crops[start : start + len(prompts)]) if crops else (None,) * len(prompts)
            jobs.append(Score(self._context, model, *self._subjects(group), texts, prompts if subject else None, cut))
            start += len(prompts)
        return self._measure(jobs, groups, phase, f"{scorer} on {shown}")

    def _subjects(self, group: Sequence[Unit]) -> tuple[tuple[str, ...], int | None, tuple[str, ...], tuple[str, ...]]:
        images = tuple(image for unit in group for image in unit.outputs.values())
        return images, self.batch, self.audit_images, tuple(label for unit in group for label in unit.labels)
