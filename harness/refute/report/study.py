"""The newest run of one study, opened for display."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from refute.base.tabular import Row
from refute.plan.schema import Plan, is_control, is_fake
from refute.plan.sealing import SealedPlan, open_sealed
from refute.receipts.evidence import AppliedEdit
from refute.receipts.runs import read_receipt
from refute.receipts.schema import SCORES, SEALED, Receipt
from refute.report.rows import Rows
from refute.report.text import plain
from refute.rules.added import measured
from refute.rules.effects import Effect, interval_level, unit_of
from refute.rules.judge import RULE_SETS, figures, questions, worth_showing
from refute.rules.table import read_table
from refute.verdict import Check, Finding


@dataclass(frozen=True)
class Study:
    folder: Path
    receipt: Receipt
    sealed: SealedPlan

    @classmethod
    def open(cls, folder: Path) -> Self:
        receipt = read_receipt(folder)
        return cls(folder, receipt, open_sealed(folder / SEALED, receipt.study))

    @property
    def name(self) -> str:
        return self.folder.parent.name

    @property
    def is_scored(self) -> bool:
        """False for a human check, which has no score table, and for a rehearsal, which has no figures."""
        return isinstance(self.sealed.plan, Plan) and "scorers" in self.receipt.figures

    @property
    def is_rated(self) -> bool:
        return self.sealed.plan.kind == "human"

    @property
    def plan(self) -> Plan:
        return self.sealed.scored_plan

    @cached_property
    def figures(self) -> dict[str, Any]:
        stored: dict[str, Any] = self.receipt.figures
        # An older release stored fewer figures, and the scores give the rest.
        if self.is_scored and "lead" not in stored["scorers"][self.plan.first_scorer]:
            return figures(read_table(self.folder / SCORES, self.plan), self.plan)
        return stored

    @property
    def effects(self) -> list[Effect]:
        return Effect.all_of(self.sealed.plan, self.receipt.judgement, self.figures)

    @property
    def findings(self) -> list[Finding]:
        return worth_showing(self.receipt.findings)

    @property
    def method(self) -> str:
        if not self.is_scored:
            return "blind rating" * self.is_rated
        if self.plan.detector:
            return "scores crops, with size held fixed"
        return f"scores {'whole ' * self.has_images}{self.plan.outputs_noun}"

    @property
    def level(self) -> str:
        """Of each interval of an effect."""
        return f"{interval_level(self.plan):g}%"

    def unit(self, scorer: str) -> str:
        return unit_of(self.plan, scorer)

    @property
    def scorers(self) -> dict[str, Any]:
        """Each scorer's figures."""
        return {name: self.figures["scorers"][name] for name in self.plan.scorers} if self.is_scored else {}

    @property
    def steering(self) -> AppliedEdit | None:
        return self.receipt.evidence.steering if self.receipt.evidence else None

    @property
    def strength(self) -> float | None:
        """The magnitude that was used, as a multiple of this run's median norm."""
        return self.steering.strength if self.steering else None

    @property
    def stopped_early(self) -> bool:
        return self.receipt.judgement.stopped_early

    @property
    def has_images(self) -> bool:
        return self.is_scored and self.plan.output == "image"

    @property
    def has_strict_crops(self) -> bool:
        return self.plan.rules.set == "crops_strict"

    @property
    def effect_name(self) -> str:
        return "size-controlled effect" if self.plan.detector else "effect"

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.folder, self.plan, pair_alone=self.stopped_early)

    @cached_property
    def shown_arms(self) -> dict[str, str]:
        """The arms whose outputs a page shows, each with its title. Of the others it takes the strongest."""
        arms = {"baseline": "Baseline", "target": "Target"}
        if self.stopped_early:
            return arms
        ranked = self.ranked_arms(self.plan.first_scorer)
        rivals = [arm for arm in ranked if is_control(arm) or arm in self.plan.rules.rival_arms]
        arms |= {rival: "Best control" if is_control(rival) else "Best rival" for rival in rivals[:1]}
        return arms | {next(filter(is_fake, ranked), "planted"): "Planted fake"}

    @cached_property
    def selection(self) -> dict[str, list[Row]]:
        return self.rows.selection(self.shown_arms)

    @property
    def measured(self) -> str:
        return measured(self.plan)

    def added_design(self) -> Iterator[tuple[str, str]]:
        """What stands behind each column and arm that the plan's added rules bring."""
        rules = self.plan.rules
        for name, one in rules.unchanged.items():
            what = f"“{one.positive}” against “{one.negative}”" if one.texts else "likeness to the prompt"
            yield f"Unchanged: {name}", what + (f", on {'; '.join(one.prompts)}" if one.prompts else "")
        for arm, share in rules.dose_arms.items():
            yield arm, f"{share:g} of the target's edit"
        for arm, rival in rules.rival_arms.items():
            edit = f"the edit with {plain(rival.intervention)}" if rival.intervention else "made elsewhere"
            yield arm, f"the prompt “{rival.prompt}”, with no edit" if rival.prompt else edit

    def rule_title(self, rule: str) -> str:
        return questions(self.sealed.plan).get(rule, "")

    def finding(self, rule: str, scorer: str | None = None) -> Finding | None:
        return next((finding for finding in self.receipt.findings if finding.check == Check(rule, scorer)), None)

    def value(self, rule: str, scorer: str | None = None) -> float | None:
        return finding.value if (finding := self.finding(rule, scorer)) else None

    def rank(self, scorer: str) -> float | None:
        return self.value(RULE_SETS[self.plan.rules.set].rank, scorer)

    def threshold(self, scorer: str) -> float | None:
        """The least effect that passes."""
        finding = self.finding(RULE_SETS[self.plan.rules.set].effect, scorer)
        return finding.threshold if finding else None

    def ranked_arms(self, scorer: str) -> list[str]:
        """The estimable arms, largest effect first. A tie does not put the target ahead."""
        effects = self.scorers[scorer]["effects"]
        return sorted(effects, key=lambda arm: (-effects[arm], arm == "target"))

    def best_control(self, scorer: str) -> str | None:
        return next((arm for arm in self.ranked_arms(scorer) if is_control(arm)), None)
