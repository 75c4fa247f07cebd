"""One plan's models at work: make images and measure them, taking from the store whatever it has."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from refute.base import usercode
from refute.base.errors import ExperimentError
from refute.base.pictures import Crop, Detection
from refute.compute.jobs import Detect, Generate, Job, Model, Observe, Score, Setup, even_batch
from refute.compute.runner import run_jobs
from refute.compute.session import Session
from refute.models.arms import Arm
from refute.plan.schema import Plan
from refute.receipts.evidence import Reference, Weights
from refute.receipts.store import Entry

AUDIT_IMAGES = 4
TEST = "test"


@dataclass(frozen=True)
class Unit:
    """One (prompt, seed), with the hash of each arm's image."""

    prompt: str
    seed: int
    outputs: dict[str, str]


@dataclass
class Ledger:
    """What a study took from the store, and what it added."""

    # (phase, stage, prompt, seed, entry), with a row for each unit that an entry covers.
    used: list[tuple[str, str, str, int | None, Entry]] = field(default_factory=list)
    images_made: int = 0
    steady_seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: int = 0


class Experiment:
    def __init__(self, session: Session, plan: Plan, title: str) -> None:
        self.session, self.plan, self.title, self.ledger = session, plan, title, Ledger()
        self._context = (session.settings.device_type, session.settings.stock)
        self.audit_images: tuple[str, ...] = ()
        recalled = {section: session.library.recall(source) for section, source in plan.sources.items()}
        weights = {section: found for section, found in recalled.items() if found}
        self.weights = weights if len(weights) == len(recalled) else self._checked
        self.models = {}
        for section, source in plan.sources.items():
            files = [usercode.source_file(source.code)] if source.code else []
            self.models[section] = Model(section, source, self.weights[section], {f: plan.files[f] for f in files})
        session.keep_only(self.models.values())
        # None for existing images.
        self.batch = even_batch(plan.arm_count, plan.model.batch) if plan.model else None

    @cached_property
    def _checked(self) -> dict[str, Weights]:
        return self.session.check(self.plan)

    @cached_property
    def setup(self) -> Setup:
        intervention, calibration = self.plan.intervention, self.plan.calibration
        assert intervention and calibration and self.plan.reference
        files = {name: data for name, data in self.plan.files.items() if name == intervention.mask.image}
        reference, audit_pair = tuple(self.plan.reference.pairs()), calibration.pairs()[0]
        return Setup(self.models["model"], self.models["featurizer"], intervention, files, reference, audit_pair)

    def reference(self) -> tuple[Reference, list[int] | None]:
        """With the number of patches on which each feature is active, or None if nothing encodes."""
        (entry,) = self._complete([Observe(self._context, self.setup, self.setup.reference)], "reference", "densities")
        self.ledger.used.append(("reference", "densities", "", None, entry))
        return Reference.model_validate(entry.value["reference"]), entry.value["active"]

    def generate(self, pairs: Sequence[tuple[str, int]], arms: Sequence[Arm], phase: str) -> list[Unit]:
        return self.generate_each([(prompt, seed, arms) for prompt, seed in pairs], phase)

    def generate_each(self, orders: Sequence[tuple[str, int, Sequence[Arm]]], phase: str) -> list[Unit]:
        """The first call's images are the ones that audit the scorers and detectors."""
        jobs = [Generate(self._context, self.setup, ((prompt, seed),), tuple(arms)) for prompt, seed, arms in orders]
        # Nothing else is needed now, and all the models together would not fit in 16 GB.
        resident = [self.setup.generator, self.setup.featurizer, self.models[f"scorers.{self.plan.first_scorer}"]]
        units = []
        for job, entry in zip(jobs, self._complete(jobs, phase, "images", resident), strict=True):
            self.ledger.used.append((phase, "images", *job.pairs[0], entry))
            units.append(Unit(*job.pairs[0], dict(zip((arm.name for arm in job.arms), entry.images, strict=True))))
        if not self.audit_images:
            images = [image for unit in units for image in unit.outputs.values()]
            self.audit_images = tuple(images[:: max(1, len(images) // AUDIT_IMAGES) | 1][:AUDIT_IMAGES])
        return units

    def unload_generator(self) -> None:
        self.session.keep_only([model for section, model in self.models.items() if section != "model"])

    def detect(self, column: str, units: Sequence[Unit], phase: str) -> list[Detection | None]:
        """Each image's best box, or None if it does not pass the threshold. A rehearsal keeps every box."""
        model = self.models["detector" + column.removeprefix("area")]
        threshold = -1.0 if self.session.settings.rehearse else self.plan.detectors[column].threshold
        groups = list(self._groups(units))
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
        model, texts = (self.models[f"scorers.{scorer}"], (self.plan.measure.positive, self.plan.measure.negative))
        groups, jobs, start = list(self._groups(units)), [], 0
        for group in groups:
            prompts = tuple(unit.prompt for unit in group for _ in unit.outputs)
            cut = tuple(crops[start : start + len(prompts)]) if crops else (None,) * len(prompts)
            jobs.append(Score(self._context, model, *self._subjects(group), texts, prompts if subject else None, cut))
            start += len(prompts)
        return self._measure(jobs, groups, phase, f"{scorer} on {'crops' if crops else 'whole images'}")

    def _groups(self, units: Sequence[Unit]) -> Iterator[Sequence[Unit]]:
        """As many whole units as fill a batch."""
        together = max(1, (self.batch or 1) // len(units[0].outputs))
        return (units[start : start + together] for start in range(0, len(units), together))

    def _subjects(self, group: Sequence[Unit]) -> tuple[tuple[str, ...], int | None, tuple[str, ...], tuple[str, ...]]:
        images = tuple(image for unit in group for image in unit.outputs.values())
        labels = tuple(f"{unit.prompt!r}, seed {unit.seed}, arm {arm}" for unit in group for arm in unit.outputs)
        return images, self.batch, self.audit_images, labels

    def _measure(self, jobs: Sequence[Job], groups: Sequence[Sequence[Unit]], phase: str, stage: str) -> list[Any]:
        entries = self._complete(jobs, phase, stage)
        for group, entry in zip(groups, entries, strict=True):
            self.ledger.used += [(phase, stage, unit.prompt, unit.seed, entry) for unit in group]
        return [row for entry in entries for row in entry.value]

    def _complete(self, jobs: Sequence[Job], phase: str, stage: str, resident: Sequence[Model] = ()) -> list[Entry]:
        session, store = self.session, self.session.store
        entries = store.get_many(job.key for job in jobs)
        if missing := list({job.key: job for job in jobs if job.key not in entries}.values()):
            _ = self._checked
            worker = session.worker()
            if resident:
                worker.keep_only(resident)
            began, setup = time.perf_counter(), worker.setup_seconds
            label = f"{self.title}: {phase} {stage}"
            done = run_jobs(missing, worker, session.pixel_cache(), label)
            if phase == TEST and done:
                self.ledger.steady_seconds[stage] = time.perf_counter() - began - (worker.setup_seconds - setup)
                self.ledger.images_made += sum(job.size for job in done if isinstance(job, Generate))
            self.ledger.peak_bytes = max(self.ledger.peak_bytes, worker.peak_bytes)
            entries |= store.get_many(job.key for job in missing)
        if len(entries) < len({job.key for job in jobs}):
            raise ExperimentError(f"files vanished from {store.folder} during the run. Run again to remake them.")
        return [entries[job.key] for job in jobs]
