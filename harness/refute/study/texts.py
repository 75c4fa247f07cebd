"""An experiment whose outputs are a language model's texts, or its logits."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from refute.base.files import json_digest
from refute.compute.jobs import Generate, ScoreTexts
from refute.models.arms import Arm
from refute.plan.text import TextPlan
from refute.rules.table import GATED_ARMS
from refute.study.experiment import PILOT, TEST, Columns, Experiment, Order, Unit, by_arms, in_groups, rounded

# A CPU gains nothing from a larger batch.
CPU_BATCH = 256
SCORED_AT_ONCE = 512


class TextExperiment(Experiment):
    plan: TextPlan

    def _target_key(self, prompt: str, seed: int, target: Arm) -> str:
        model = self.plan.model.model_dump(include={"bos", "chat", "system"})
        files = [one.weights.files for one in self.setup.models]
        return json_digest(["target", files, model, self.plan.intervention.identity({}), prompt, seed, target.key[1:]])

    def _jobs(self, orders: Sequence[Order]) -> list[Generate]:
        """Several pairs to a job, as a small batch mostly waits for weights. Sorted, so that there is less padding."""
        spec, jobs = self.plan.model, []
        rows = min(spec.batch, CPU_BATCH) if self.session.settings.device_type == "cpu" else spec.batch
        for arms, pairs in by_arms(sorted(orders, key=lambda order: len(order[0]))).items():
            size = max(1, rows // len(arms))
            for start in range(0, len(pairs), size):
                group = tuple(pairs[start : start + size])
                jobs.append(
                    Generate(self._context, self.setup, group, arms, () if spec.new_tokens else self._answers(group))
                )
        return jobs

    def _answers(self, pairs: Sequence[tuple[str, int]]) -> tuple[tuple[str, str], ...]:
        return tuple(self.plan.answers_to(prompt) for prompt, _ in pairs)

    def _audit_pairs(self) -> tuple[tuple[str, int], ...]:
        """Of different lengths, so that padding is audited too."""
        ordered = sorted(self.plan.reference.pairs(), key=lambda pair: len(pair[0]))
        return ordered[0], ordered[-1]

    def whole_columns(self, units: Sequence[Unit], phase: str) -> Columns:
        columns: Columns = {"whole": self._scores(self.plan.first_scorer, units, phase)}
        if not self.plan.gates:
            return columns
        columns["subject"] = self.subjects(units, phase)
        # Fluency costs as much as making the text, and the rules read it for the target alone.
        arms = GATED_ARMS if phase in (TEST, PILOT) else None
        rows = self._score("gates.fluency", units, phase, arms=arms)
        for index, column in enumerate(self.plan.rules.gate_columns):
            cells = iter(rounded(rows, index))
            columns[column] = [
                next(cells) if not arms or arm in arms else None for unit in units for arm in unit.outputs
            ]
        return columns

    def subjects(self, units: Sequence[Unit], phase: str) -> list[float]:
        plain = [replace(unit, prompt=self.plan.data.subject_of(unit.prompt)) for unit in units]
        return rounded(self._score("gates.topic", plain, phase))

    def study_columns(self, units: Sequence[Unit], phase: str, whole: Columns | None = None) -> Columns:
        known = {self.plan.first_scorer: whole["whole"]} if whole else {}
        return {scorer: known.get(scorer) or self._scores(scorer, units, phase) for scorer in self.plan.scorers}

    def _scores(self, scorer: str, units: Sequence[Unit], phase: str) -> list[float]:
        return rounded(self._score(f"scorers.{scorer}", units, phase, self.plan.texts_of(scorer)))

    def _score(
        self,
        section: str,
        units: Sequence[Unit],
        phase: str,
        texts: tuple[str, str] = ("", ""),
        arms: Collection[str] | None = None,
    ) -> list[list[float]]:
        if arms:
            units = [unit.only(arms) for unit in units]
        groups = in_groups(units, SCORED_AT_ONCE)
        jobs = [
            ScoreTexts(
                self._context,
                self.models[section],
                tuple(output for unit in group for output in unit.outputs.values()),
                texts,
                tuple(unit.prompt for unit in group for _ in unit.outputs),
                tuple(label for unit in group for label in unit.labels),
            )
            for group in groups
        ]
        return self._measure(jobs, groups, phase, section.partition(".")[2] + " scores")
