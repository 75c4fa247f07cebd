"""One plan's models at work: make outputs and measure them, taking from the store whatever it has."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from refute.base import usercode
from refute.base.errors import ExperimentError
from refute.base.files import json_digest
from refute.base.tabular import one_line, write_rows
from refute.compute.jobs import FindSiblings, Generate, Job, Model, Observe, Setup, even_batch
from refute.compute.runner import run_jobs
from refute.compute.session import Session
from refute.models.arms import Arm
from refute.models.schedulers import steered_passes
from refute.plan.intervention import Intervention
from refute.plan.models import GeneratorSpec
from refute.plan.schema import Plan
from refute.receipts.evidence import Reference, Weights
from refute.receipts.store import Entry
from refute.rules.table import FORMAT, KEY_COLUMNS

TEST, SENSITIVITY = "test", "sensitivity"
# A preview's: the test's very steps, on a few calibration pairs.
PILOT = "pilot"
SCORE_DECIMALS = 6
# Raise it whenever `check_configs` comes to refuse models that it took before.
CHECKS = 1
# A prompt and a seed, with the arms to make them in.
Order = tuple[str, int, Sequence[Arm]]
# A list of cells for each column, with one cell for each output.
Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Unit:
    """One (prompt, seed), with each arm's output: an image's hash, or else JSON."""

    prompt: str
    seed: int
    outputs: dict[str, str]

    @property
    def labels(self) -> list[str]:
        return [f"{self.prompt!r}, seed {self.seed}, arm {arm}" for arm in self.outputs]

    def only(self, arms: Iterable[str]) -> "Unit":
        return Unit(self.prompt, self.seed, {arm: self.outputs[arm] for arm in arms})


def rounded(rows: list[list[float]], index: int = 0) -> list[float]:
    return [round(row[index], SCORE_DECIMALS) for row in rows]


def merged(*parts: Sequence[Unit]) -> list[Unit]:
    """Each of the first part's units, with the arms of those at its place in the others."""
    return [
        replace(same[0], outputs={arm: one for unit in same for arm, one in unit.outputs.items()})
        for same in zip(*parts, strict=True)
    ]


def by_arms(orders: Iterable[Order]) -> dict[tuple[Arm, ...], list[tuple[str, int]]]:
    """The distinct pairs that are to be made in each set of arms."""
    found: dict[tuple[Arm, ...], dict[tuple[str, int], None]] = {}
    for prompt, seed, arms in orders:
        found.setdefault(tuple(arms), {})[prompt, seed] = None
    return {arms: list(pairs) for arms, pairs in found.items()}


def in_groups(units: Sequence[Unit], outputs: int) -> list[Sequence[Unit]]:
    """As many whole units in each as have no more than this many outputs, and at least one."""
    together = max(1, outputs // len(units[0].outputs))
    return [units[start : start + together] for start in range(0, len(units), together)]


def table_text(plan: Plan, units: Sequence[Unit], columns: Columns) -> str:
    outputs = (([one_line(unit.prompt), unit.seed, arm], one) for unit in units for arm, one in unit.outputs.items())
    rows = ([*key, *cells, one, FORMAT] for (key, one), *cells in zip(outputs, *columns.values(), strict=True))
    return write_rows([*KEY_COLUMNS, *columns, plan.output, "format"], rows).decode()


@dataclass
class Ledger:
    """What a study took from the store, and what it added."""

    # (phase, stage, prompt, seed, entry), with a row for each unit that an entry covers.
    used: list[tuple[str, str, str, int | None, Entry]] = field(default_factory=list)
    images_made: int = 0
    steady_seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: int = 0


class Experiment(ABC):
    """There is one subclass for each kind of plan."""

    def __init__(self, session: Session, plan: Plan, title: str) -> None:
        self.session, self.plan, self.title, self.ledger = session, plan, title, Ledger()
        self._context = (session.settings.device_type, session.settings.stock)
        recalled = {section: session.library.recall(source) for section, source in plan.sources.items()}
        weights = {section: found for section, found in recalled.items() if found}
        self.weights = weights if len(weights) == len(recalled) else self._checked
        self.models = {}
        for section, source in plan.sources.items():
            code = usercode.files_of(source.code, plan.files) if source.code else {}
            self.models[section] = Model(section, source, self.weights[section], code)
        self._check_once(recalled=self.weights is weights)
        session.keep_only(self.models.values())
        # None for existing images.
        self.batch = even_batch(plan.arm_count, plan.model.batch) if plan.model else None

    @cached_property
    def _checked(self) -> dict[str, Weights]:
        return self.session.check(self.plan)

    def _check_once(self, *, recalled: bool) -> None:
        """The store may hold results of models that are now refused, so each set of models is checked once."""
        key = json_digest(["configs checked", CHECKS, sorted(model.identity for model in self.models.values())])
        if self.session.store.get(key):
            return
        if recalled:
            self.session.check_configs(self.plan)
        self.session.store.put(key, None)

    @cached_property
    def setup(self) -> Setup:
        intervention, reference = self.plan.intervention, self.plan.reference
        assert intervention and reference
        files = {name: self.plan.files[name] for name in intervention.named_files()}
        models = self.models["model"], self.models.get("featurizer")
        return Setup(
            *models, intervention, files, tuple(reference.pairs()), self._audit_pairs(), self._steered_passes()
        )

    def _steered_passes(self) -> tuple[bool, ...]:
        model, intervention = self.plan.model, self.plan.intervention
        if not (isinstance(model, GeneratorSpec) and isinstance(intervention, Intervention) and intervention.at_steps):
            return ()
        return steered_passes(self.session.library.fetch_small(model), model.steps, intervention.at_steps)

    @abstractmethod
    def _audit_pairs(self) -> tuple[tuple[str, int], ...]: ...

    def reference(self) -> tuple[Reference, list[int] | None]:
        """With the number of patches on which each feature is active, or None if nothing encodes."""
        value = self._observed(Observe(self._context, self.setup, self.setup.reference), "densities")
        return Reference.model_validate(value["reference"]), value["active"]

    def activity(self, active: Sequence[float] | None) -> Sequence[float] | None:
        """What controls are matched on. An edit that adds needs only `active`, the density.

        A removal or a scaling does as much as its feature is active, so those are matched in the norm that they
        contribute, on the prompts that are most like the test's.
        """
        if active is None or self.setup.intervention.has_strength:
            return active
        pairs = (*self.setup.reference, *(self.plan.calibration.pairs() if self.plan.calibration else ()))
        activity: list[float] = self._observed(Observe(self._context, self.setup, pairs, weighted=True), "activity")[
            "active"
        ]
        return activity

    def siblings(self, active: Sequence[float] | None) -> dict[str, float]:
        """The live features that are too like a claimed one to be controls, nearest first, each with its cosine."""
        controls, claimed = self.plan.controls, [one.feature for one in self.setup.intervention.members]
        if not (controls.sibling_cosine and active):
            return {}
        jobs = (FindSiblings(self._context, self.setup, (), feature, controls.sibling_cosine) for feature in claimed)
        found = sorted(
            (pair for job in jobs for pair in self._observed(job, "siblings").items()), key=lambda pair: -pair[1]
        )
        nearest: dict[str, float] = {}
        for other, cosine in found:
            if active[int(other)] and int(other) not in [*claimed, *controls.named]:
                nearest.setdefault(other, cosine)
        return nearest

    def _observed(self, job: Job, stage: str) -> Any:
        (entry,) = self._complete([job], "reference", stage)
        self.ledger.used.append(("reference", stage, "", None, entry))
        return entry.value

    def generate(self, pairs: Sequence[tuple[str, int]], arms: Sequence[Arm], phase: str) -> list[Unit]:
        return self.generate_each([(prompt, seed, arms) for prompt, seed in pairs], phase)

    def generate_each(self, orders: Sequence[Order], phase: str) -> list[Unit]:
        # Outputs are stored by the batch, which another plan would cut differently. So each target is noted by itself.
        for prompt, seed, arms in orders if phase in (TEST, PILOT) else ():
            for key in (self._target_key(prompt, seed, arm) for arm in arms if arm.name == "target"):
                if not self.session.store.get(key):
                    self.session.store.put(key, None)
        jobs = self._jobs(orders)
        # Nothing else is needed now, and all the models together would not fit in 16 GB.
        resident = [*self.setup.models, self.models[f"scorers.{self.plan.first_scorer}"]]
        made = {}
        for job, entry in zip(jobs, self._complete(jobs, phase, self.plan.outputs_noun, resident), strict=True):
            outputs = iter(entry.images or entry.value)
            for pair in job.pairs:
                made[*pair, job.arms] = entry, Unit(*pair, {arm.name: next(outputs) for arm in job.arms})
        ordered = [made[prompt, seed, tuple(arms)] for prompt, seed, arms in orders]
        self.ledger.used += [(phase, self.plan.outputs_noun, unit.prompt, unit.seed, entry) for entry, unit in ordered]
        return [unit for _, unit in ordered]

    @abstractmethod
    def _jobs(self, orders: Sequence[Order]) -> list[Generate]: ...

    @abstractmethod
    def whole_columns(self, units: Sequence[Unit], phase: str) -> Columns:
        """The first scorer's score of each uncropped output, as `whole`, and what the plan's limits apply to."""

    @abstractmethod
    def study_columns(self, units: Sequence[Unit], phase: str, whole: Columns | None = None) -> Columns:
        """Each scorer's column, and any detector's. `whole` spares scoring the same outputs again."""

    def scored_columns(self, units: Sequence[Unit], phase: str) -> Columns:
        """The study's columns, with those that its limits apply to."""
        whole = self.whole_columns(units, phase) if self.plan.rules.limits else None
        costs = {column: cells for column, cells in (whole or {}).items() if column != "whole"}
        return self.study_columns(units, phase, whole) | costs

    @abstractmethod
    def subjects(self, units: Sequence[Unit], phase: str) -> list[float]:
        """Each output's likeness to its prompt."""

    def first_made(self, unit: Unit, target: Arm) -> float:
        """When the store first held this test pair's target, whatever its controls then were."""
        entry = self.session.store.get(self._target_key(unit.prompt, unit.seed, target))
        assert entry
        return entry.created_at

    @abstractmethod
    def _target_key(self, prompt: str, seed: int, target: Arm) -> str: ...

    def variant(self, plan: Plan) -> "Experiment":
        """On the same models, and on this study's record. Nothing is loaded or unloaded for it."""
        other = copy(self)
        other.plan = plan
        sources = plan.sources
        other.models = {name: replace(one, spec=sources[name]) for name, one in self.models.items() if name in sources}
        vars(other).pop("setup", None)
        return other

    def unload_generator(self) -> None:
        self.session.keep_only([model for section, model in self.models.items() if section != "model"])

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
            if phase in (TEST, PILOT) and done:
                seconds = time.perf_counter() - began - (worker.setup_seconds - setup)
                self.ledger.steady_seconds[stage] = self.ledger.steady_seconds.get(stage, 0) + seconds
                self.ledger.images_made += sum(job.size for job in done if isinstance(job, Generate))
            self.ledger.peak_bytes = max(self.ledger.peak_bytes, worker.peak_bytes)
            entries |= store.get_many(job.key for job in missing)
        if len(entries) < len({job.key for job in jobs}):
            raise ExperimentError(f"files vanished from {store.folder} during the run. Run again to remake them.")
        return [entries[job.key] for job in jobs]
