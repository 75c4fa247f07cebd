"""What `run`, `judge` and `verify` give back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from pydantic import JsonValue

from refute.base.errors import TableError
from refute.plan.base import BasePlan
from refute.plan.schema import Plan
from refute.rules.answer import Answer
from refute.rules.frames import score_frame
from refute.rules.judge import questions
from refute.verdict import Finding, Judgement, Verdict, gravest

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class StudyFinding(Finding):
    """What one rule found, under one scorer, in the study CLAIM/STUDY."""

    study: str = ""
    # What the rule asks, in plain words.
    question: str = ""


class Shown:
    """Prints as the command would."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, repr=False)
class Study(Shown):
    """One study's verdict, with what it rests on."""

    name: str
    verdict: Verdict
    reason: str
    findings: tuple[StudyFinding, ...] = ()
    # Qualifications that belong beside the verdict.
    notes: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    # What the verdict is about.
    measured: str = ""
    # False if an amendment has taken its place, or it awaits raters.
    counts: bool = True
    # Reported and exploratory. They decide nothing.
    figures: dict[str, JsonValue] = field(default_factory=dict)
    receipt: Path | None = None
    _scores: tuple[Plan, bytes] | None = None

    @classmethod
    def of(
        cls, name: str, judgement: Judgement, lines: Iterable[str], plan: BasePlan | None = None, **rest: Any
    ) -> Self:
        asked = questions(plan) if plan and judgement.findings else {}
        findings = tuple(
            StudyFinding(**asdict(one), study=name, question=asked[one.rule]) for one in judgement.findings
        )
        return cls(name, judgement.verdict, judgement.reason, findings, judgement.notes, tuple(lines), **rest)

    def to_pandas(self) -> DataFrame:
        """The score table: a row for each output, with its study, prompt, seed and arm."""
        if not self._scores:
            raise TableError(f"{self.name} has no score table: {self.reason}")
        return score_frame(self.name, *self._scores)

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def __bool__(self) -> NoReturn:
        _refuse_truth()

    def _repr_html_(self) -> str:
        return _html(None, [self], [])


@dataclass(frozen=True, repr=False)
class Result(Shown):
    """A claim's verdict, or that of the one study that was asked for."""

    name: str
    # By the study's own name, such as "main".
    studies: dict[str, Study]
    # The whole claim's. None where only a table or a single run was at hand.
    answer: Answer | None = None
    report: Path | None = None
    # What is said after the studies.
    closing: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """The gravest among the studies that count. Its `exit_code` is the one that pytest would give."""
        return self.answer.verdict if self.answer else gravest(one.verdict for one in self.studies.values())

    @property
    def findings(self) -> tuple[StudyFinding, ...]:
        return tuple(finding for study in self.studies.values() for finding in study.findings)

    def to_pandas(self) -> DataFrame:
        """Every study's score table in one: a row for each output, with its study, prompt, seed and arm."""
        import pandas

        studies = [study for study in self.studies.values() if study._scores] or self.studies.values()
        return pandas.concat([study.to_pandas() for study in studies], ignore_index=True)

    @property
    def headline(self) -> str:
        return str(self.answer or "")

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.headline, *map(str, self.studies.values()), *self.closing]))

    def __bool__(self) -> NoReturn:
        _refuse_truth()

    def _repr_html_(self) -> str:
        return _html(self.headline, self.studies.values(), self.closing)


def by_own_name(studies: Iterable[Study]) -> dict[str, Study]:
    return {study.name.rpartition("/")[2]: study for study in studies}


def _refuse_truth() -> NoReturn:
    """Or `assert refute.run(...)` would hold for any verdict."""
    raise TypeError('a result is neither true nor false. Compare its verdict: result.verdict == "PASS"')


def _html(headline: str | None, studies: Iterable[Study], closing: Iterable[str]) -> str:
    from refute.report.pages import fragment

    return fragment("notebook_result.html", headline=headline, studies=studies, closing=closing)
