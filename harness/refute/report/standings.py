"""Where a claim stands: each study as its newest run left it, and those that are sealed but have not run."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

from refute.base import project
from refute.base.errors import RefuteError, SealError
from refute.base.files import json_digest
from refute.plan.deviations import read_deviations
from refute.plan.sealing import Seal, open_sealed
from refute.report.events import Event, chain_events, deviation_event, in_order
from refute.report.history import Run, Summary, read_runs
from refute.rules.answer import AWAITING, NOT_RUN, Answer, Contribution, answer
from refute.verdict import Verdict

NOT_NEEDED = "not needed"
ABSENCES = {
    NOT_RUN: "It is sealed, but no run of it is here.",
    AWAITING: "It is a blind check by people, and their answers are not all in.",
    NOT_NEEDED: "Another study has failed the claim already, and stopped early.",
}


@dataclass(frozen=True)
class Standing:
    study: str
    # Oldest first.
    runs: Sequence[Run] = ()
    set_aside_by: str | None = None
    # For a study with no run: why, such as NOT_RUN.
    absence: str = NOT_RUN
    # Its plan has been sealed anew since its newest run.
    resealed: bool = False
    # What the project records of it that no run does.
    later_events: Sequence[Event] = ()

    @property
    def name(self) -> str:
        return self.study.partition("/")[2]

    @property
    def summary(self) -> Summary | None:
        return self.runs[-1].summary if self.runs else None

    @property
    def status(self) -> str:
        if not self.runs:
            return self.absence.upper()
        return Verdict.NO_VERDICT.value if self.resealed else self.runs[-1].status

    @property
    def reason(self) -> str:
        if not self.runs:
            return ABSENCES[self.absence]
        if not self.summary:
            return f"Its newest run does not check out, so it has no verdict: {self.runs[-1].reason}"
        if self.resealed:
            return f"Its plan has been sealed anew since its newest run, which gave {self.summary.verdict}."
        return self.summary.reason

    @property
    def contribution(self) -> Contribution:
        if not self.runs:
            return Contribution(self.study, None, self.absence)
        if not self.summary or self.resealed:
            return Contribution(self.study, Verdict.NO_VERDICT, self.reason)
        return replace(self.summary.contribution, set_aside=bool(self.set_aside_by))

    @property
    def stretches(self) -> list[list[Run]]:
        """The runs, with neighbours that came out alike put together."""

        def outcome(run: Run) -> object:
            return run.status, run.reason, run.summary and (run.summary.plan_sha256, run.summary.notes)

        return [list(alike) for _, alike in groupby(self.runs, outcome)]

    @property
    def warnings(self) -> list[str]:
        """What the newest run alone would hide."""
        earlier = [run.summary for run in self.runs[:-1] if run.summary]
        plan = self.summary and self.summary.plan_sha256
        others = Counter(
            (one.verdict, bool(plan) and one.plan_sha256 != plan, one.scripted)
            for one in earlier
            if one.verdict != self.runs[-1].status
        )
        warnings = [
            f"{_count(runs, 'earlier run')}{' of another sealed version of this plan' * resealed} "
            f"gave {verdict}{' on scripted answers' * scripted}."
            for (verdict, resealed, scripted), runs in others.items()
        ]
        if (versions := len({run.summary.plan_sha256 for run in self.runs if run.summary})) > 1:
            warnings.append(f"This study was sealed and run in {versions} versions.")
        if damaged := len(self.runs[:-1]) - len(earlier):
            warnings.append(f"What {_count(damaged, 'earlier, damaged run')} gave is unknown.")
        late = [one.what for one in self.later_events if one.kind == "deviation" and self.runs]
        return warnings + [f"A deviation was recorded after this run: {what}" for what in late]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@dataclass(frozen=True)
class Claim:
    name: str
    # In the order of sealing.
    standings: list[Standing]

    @cached_property
    def answer(self) -> Answer:
        return answer(self.name, [one.contribution for one in self.standings])

    @property
    def runs(self) -> list[Run]:
        return [run for standing in self.standings for run in standing.runs]

    @property
    def summaries(self) -> list[Summary]:
        return [one.summary for one in self.standings if one.summary]

    @property
    def statement(self) -> str:
        return next((one.statement for one in self.summaries), "")

    @property
    def events(self) -> list[Event]:
        return in_order([*_recorded(self.runs), *(event for one in self.standings for event in one.later_events)])

    @property
    def digest(self) -> str:
        """A page that was written under another digest no longer says what is so."""
        studies = [(one.study, one.status, [event.sha256 for event in one.later_events]) for one in self.standings]
        return json_digest([studies, [(run.folder, run.status) for run in self.runs]])


def read_claim(artifacts: Path, claim: str, root: Path, *, recheck: bool = False) -> Claim:
    """`root` is the project, if it is at hand: it may have sealed more since the last run."""
    runs = read_runs(artifacts, claim, recheck=recheck)
    recorded, sealed = _recorded(runs), project.sealed_studies(root, claim)
    siblings = [study for run in runs if run.summary for study in run.summary.siblings]
    by_study: dict[str, list[Run]] = {event.study: [] for event in recorded}
    for run in runs:
        by_study.setdefault(run.study, []).append(run)
    by_study |= {study: [] for study in [*siblings, *sealed] if study not in by_study}
    newest = {study: summary for study, own in by_study.items() if own and (summary := own[-1].summary)}
    heirs = {summary.follows_up: study.partition("/")[2] for study, summary in newest.items()}
    spared = {summary.contribution.spares for summary in newest.values()}
    standings = []
    for study, own in by_study.items():
        summary = newest.get(study)
        standing = Standing(
            study, own, heirs.get(summary.plan_sha256) if summary and summary.may_be_set_aside else None
        )
        standing = _with_project(standing, root, recorded) if study in sealed else standing
        standings.append(replace(standing, absence=NOT_NEEDED) if study in spared else standing)
    return Claim(claim, sorted(standings, key=lambda one: not one.study.endswith("/main")))


def _recorded(runs: Sequence[Run]) -> list[Event]:
    return in_order(event for run in runs if run.summary for event in run.summary.events)


def _with_project(standing: Standing, root: Path, recorded: Sequence[Event]) -> Standing:
    """A plan that no longer opens is for pytest to report. Its runs stand."""
    study, summary, known = standing.study, standing.summary, {one.sha256 for one in recorded}
    with suppress(RefuteError):
        seal = Seal.read(project.seal_path(root, study), SealError)
        if summary and summary.plan_sha256 == seal.sha256:
            events = [*map(deviation_event, read_deviations(root, study, seal.sha256).values())]
        else:
            standing = replace(standing, resealed=bool(summary))
            events = chain_events(sealed := open_sealed(root, study))
            standing = replace(standing, absence=AWAITING if sealed.plan.kind == "human" else NOT_RUN)
        return replace(standing, later_events=[one for one in events if one.study == study and one.sha256 not in known])
    return standing
