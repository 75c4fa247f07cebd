"""From a study's result to its verdict line, its receipt and its claim's report."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from refute.base.errors import RefuteError
from refute.base.files import size_text
from refute.base.project import sealed_studies
from refute.plan.sealing import SealedPlan, follow_ups
from refute.receipts.earlier import earlier_notes
from refute.receipts.evidence import Effort, Evidence
from refute.receipts.runs import StudyResult, read_receipt, run_folders, write_run
from refute.rules.added import measured
from refute.rules.answer import NOT_RUN, Answer, Contribution, answer
from refute.rules.judge import flags
from refute.rules.summary import verdict_lines
from refute.verdict import Judgement, Verdict


@dataclass
class Conclusion:
    root: Path
    study: str
    # None where the study has no verdict line of the usual kind.
    judgement: Judgement | None = None
    status: str = ""
    sealed: SealedPlan | None = None
    result: StudyResult | None = None
    awaiting: bool = False
    set_aside_by: str | None = None
    run: Path | None = None
    extra_lines: list[str] = field(default_factory=list)
    earlier_notes: list[str] = field(default_factory=list)

    def withhold(self, reason: str) -> None:
        self.judgement = Judgement(Verdict.NO_VERDICT, reason, ())
        self.set_aside_by = None

    def wait(self, awaiting: str) -> None:
        self.status, _, advice = awaiting.partition("\n")
        self.awaiting, self.extra_lines = True, [f"  {line}" for line in advice.splitlines()]

    @property
    def counted(self) -> Verdict | None:
        """What it brings to its claim's verdict."""
        return self.judgement.verdict if self.judgement and not self.set_aside_by else None

    @property
    def notes(self) -> list[str]:
        """Beyond the judgement's own."""
        notes = [f"set aside by {self.set_aside_by}"] if self.set_aside_by else []
        return notes + (self.result.evidence_notes + self.earlier_notes if self.result else [])

    @property
    def measured(self) -> str:
        is_scored = self.result and self.result.evidence and self.judgement and self.judgement.findings
        return measured(self.sealed.scored_plan) if self.sealed and is_scored else ""

    @property
    def contribution(self) -> Contribution:
        if not self.judgement:
            return Contribution(self.study, None, self.status)
        if not (self.sealed and self.result):
            return Contribution(self.study, self.judgement.verdict, self.judgement.reason)
        return Contribution.of(self.sealed, self.judgement, self.result.figures, set_aside=bool(self.set_aside_by))

    def lines(self, *, brief: bool = False) -> list[str]:
        if not self.judgement:
            return [f"{self.study}: {self.status}", *self.extra_lines]
        plan, figures = self.sealed.plan if self.sealed else None, self.result.figures if self.result else {}
        details = flags(figures) if self.judgement.findings else []
        # A rehearsal is run for its time and memory.
        if not brief or self.judgement.verdict is Verdict.NO_VERDICT:
            details += self._details()
        return [
            *verdict_lines(self.study, self.judgement, plan, figures, notes=self.notes, brief=brief),
            *(f"  {line}" for line in details),
            *self.extra_lines,
        ]

    def _details(self) -> Iterator[str]:
        if self.measured:
            yield self.measured
        if self.sealed and self.result and (evidence := self.result.evidence):
            yield from evidence.steering.lines(self.sealed.scored_plan) if evidence.steering else ()
            yield _effort_line(evidence)
        if self.run:
            yield f"Receipt: {self.run / 'receipt.json'}"


def claim_answer(conclusions: Sequence[Conclusion], artifacts: Path) -> Answer:
    """From one claim's conclusions. A sealed study that this session did not run is open, whatever it gave before."""
    root, claim = conclusions[0].root, conclusions[0].study.partition("/")[0]
    studies = {one.study: one.contribution for one in conclusions if one.status != NOT_RUN}
    for study in [*(one.study for one in conclusions), *sealed_studies(root, claim)]:
        if study not in studies:
            studies[study] = Contribution(study, None, _left_out(artifacts, study))
    return answer(claim, list(studies.values()))


def _left_out(artifacts: Path, study: str) -> str:
    claim, _, name = study.partition("/")
    if runs := [run for run in run_folders(artifacts, claim) if run.parent.name == name]:
        with suppress(RefuteError):
            return f"{NOT_RUN} this time; its last run gave {read_receipt(runs[-1]).verdict}"
    return NOT_RUN


def _effort_line(evidence: Evidence) -> str:
    effort = evidence.effort
    if not effort.steady_seconds:
        return f"Every test {evidence.outputs.removesuffix('s')} and score came from the store."
    stages = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in effort.steady_seconds.items())
    memory = f" Peak GPU memory {size_text(effort.peak_gpu_bytes)}." if effort.peak_gpu_bytes else ""
    took = f"Took {effort.total_seconds:.1f} s and made {effort.images_made:,} test {evidence.outputs}."
    return f"{took} Steady state: {stages}.{memory}"


def set_aside_by(sealed: SealedPlan, result: StudyResult, selected: Iterable[SealedPlan]) -> str | None:
    """The selected amendment that takes this study's place, if it lacked coverage or made no test output."""
    heirs = follow_ups(sealed, selected) if result.stopped or result.judgement.lacks_coverage else []
    return heirs[0].study if heirs else None


def seniority(study: str, sealed: SealedPlan | None) -> tuple[int, bool]:
    """Orders a claim's studies: each before its amendments, and `main` before its equals."""
    return len(sealed.ancestors) if sealed else 0, not study.endswith("/main")


def merge_efforts(results: list[StudyResult]) -> StudyResult:
    """One result from those of the processes that shared a study."""
    efforts = [result.evidence.effort for result in results if result.evidence]
    if not results[0].evidence:
        return results[0]
    stages = dict.fromkeys(stage for effort in efforts for stage in effort.steady_seconds)
    merged = Effort(
        images_made=sum(effort.images_made for effort in efforts),
        steady_seconds={stage: max(effort.steady_seconds.get(stage, 0) for effort in efforts) for stage in stages},
        total_seconds=max(effort.total_seconds for effort in efforts),
        peak_gpu_bytes=max(effort.peak_gpu_bytes for effort in efforts),
    )
    return replace(results[0], evidence=results[0].evidence.model_copy(update={"effort": merged}))


def write_receipt(conclusion: Conclusion, artifacts: Path) -> None:
    """A run whose verdict is withheld is on record too: its scores have been seen."""
    assert conclusion.sealed and conclusion.result and conclusion.judgement
    judgement = replace(
        conclusion.result.judgement, verdict=conclusion.judgement.verdict, reason=conclusion.judgement.reason
    )
    try:
        conclusion.run = write_run(artifacts, conclusion.sealed, replace(conclusion.result, judgement=judgement))
    except OSError as error:
        conclusion.withhold(f"Its receipt could not be written: {error}. Mend that and run the same command again.")
    else:
        conclusion.earlier_notes = earlier_notes(read_receipt(conclusion.run).earlier_runs, conclusion.sealed.seal)


def write_report(artifacts: Path, *claims: str, images: bool, root: Path | None = None) -> tuple[Path | None, str]:
    """The last claim's page, and a line for each claim that says where its page is or why there is none."""
    page, lines = None, []
    # A page must never change a verdict, so no error leaves here.
    for claim in claims:
        try:
            from refute.report import write_claim_report

            page = write_claim_report(artifacts, claim, images=images, root=root)
            lines.append(f"Report: {page}")
        except Exception as error:
            lines.append(f"The report of {claim} could not be written: {error!r}. Run `refute report {claim}`.")
    try:
        from refute.report import write_index

        write_index(artifacts, root=root)
    except Exception as error:
        lines.append(f"The index of claims could not be written: {error!r}. Run `refute report`.")
    return page, "\n".join(lines)
