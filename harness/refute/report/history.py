"""Every run of a claim, each checked against its hashes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime

import refute
from refute.base.errors import ReceiptError, RefuteError
from refute.base.files import content_digest, ignore_in_git, json_digest, write_atomically
from refute.base.records import Record
from refute.plan.schema import Plan
from refute.plan.sealing import SealedPlan, open_sealed
from refute.receipts.runs import RUN_NAME, read_receipt, run_folders
from refute.receipts.schema import RECEIPT, SEALED, Receipt
from refute.report.events import Event, chain_events
from refute.rules.answer import Contribution
from refute.verdict import Judgement, Verdict
from refute.verification.run import chain_problems, file_problems, verify_run

DAMAGED = "DAMAGED"
CHECKED = "_report"
LAB_PACKAGE = "refute.lab"


class Summary(Record):
    """What the headline, the history and the index say of an intact run."""

    created_at: AwareDatetime
    verdict: Verdict
    reason: str
    notes: list[str]
    statement: str
    replication: str | None
    plan_sha256: str
    # The hash of the plan that this one follows up.
    follows_up: str | None
    may_be_set_aside: bool
    contribution: Contribution
    # The claim's other studies that had been sealed by then.
    siblings: list[str]
    scripted: bool
    in_lab: bool
    events: list[Event]


class Run(Record):
    study: str
    name: str
    # Exactly one of these two is filled: nothing that a damaged run says is believed.
    summary: Summary | None = None
    problems: list[str] = []
    fingerprint: str

    @property
    def status(self) -> str:
        return self.summary.verdict.value if self.summary else DAMAGED

    @property
    def reason(self) -> str:
        return self.summary.reason if self.summary else "; ".join(self.problems)

    @property
    def folder(self) -> str:
        return f"{self.study}/{self.name}"


class Checked(Record):
    """What was found of each run, so that a long history is hashed once and not after every new run."""

    format: Literal[1] = 1
    runs: list[Run]


def read_runs(artifacts: Path, claim: str, *, recheck: bool = False) -> list[Run]:
    """Oldest first. `recheck` hashes every run anew, and rejudges the newest."""
    memory = artifacts / CHECKED / f"{claim}.json"
    known: dict[str, Run] = {}
    with suppress(ReceiptError):
        known = {} if recheck else {run.folder: run for run in Checked.read(memory, ReceiptError).runs}
    folders = run_folders(artifacts, claim)
    newest = set({folder.parent.name: folder for folder in folders}.values())
    runs = []
    for folder in folders:
        study = f"{claim}/{folder.parent.name}"
        fingerprint = json_digest([refute.__version__, _file_states(str(folder))])
        run = known.get(f"{study}/{folder.name}")
        if not run or run.fingerprint != fingerprint:
            run = _check(folder, study, fingerprint, rejudge=recheck and folder in newest)
        runs.append(run)
    if runs != list(known.values()):
        # It only saves time. On a full disk, the runs still decide whether an old page may stay.
        with suppress(OSError):
            ignore_in_git(memory.parent)
            write_atomically(memory, Checked(runs=runs).to_bytes())
    return runs


def _file_states(folder: str) -> list[object]:
    """Changes whenever a file is written, added or removed: unlike mtime, ctime cannot be set back."""
    states: list[object] = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                states.append((entry.name, _file_states(entry.path)))
            else:
                status = entry.stat()
                states.append((entry.name, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns))
    return states


def _check(folder: Path, study: str, fingerprint: str, *, rejudge: bool) -> Run:
    try:
        receipt = read_receipt(folder)
        problems = list(file_problems(folder, receipt)) or list(_misplacements(folder, study, receipt))
        if not problems:
            sealed = open_sealed(folder / SEALED, study)
            checked = verify_run(folder) if rejudge else None
            problems = checked.problems if checked else list(chain_problems(folder, receipt, sealed))
        if not problems:
            # An older release may have worded the same verdict less plainly.
            summary = _summarise(receipt, sealed, (checked and checked.confirmed) or receipt.judgement)
            return Run(study=study, name=folder.name, summary=summary, fingerprint=fingerprint)
    except (RefuteError, OSError) as error:
        problems = [str(error)]
    # The page is for publishing, so it names no folder of this machine.
    problems = [problem.replace(f"{folder}{os.sep}", "") for problem in problems]
    return Run(study=study, name=folder.name, problems=problems, fingerprint=fingerprint)


def _misplacements(folder: Path, study: str, receipt: Receipt) -> Iterator[str]:
    if receipt.study != study:
        yield f"this is a run of {receipt.study}"
    digest = content_digest(RECEIPT, (folder / RECEIPT).read_bytes())
    if RUN_NAME.fullmatch(folder.name) and not digest.startswith(folder.name[-8:]):
        yield f"{RECEIPT} does not match the hash in its folder's name"


def _summarise(receipt: Receipt, sealed: SealedPlan, judgement: Judgement) -> Summary:
    plan = sealed.plan
    return Summary(
        created_at=receipt.created_at,
        verdict=receipt.verdict,
        reason=judgement.reason,
        notes=receipt.notes,
        statement=plan.statement,
        replication=plan.replication,
        plan_sha256=sealed.seal.sha256,
        follows_up=next((one.seal.sha256 for one in sealed.ancestors if one.study == sealed.follows_up), None),
        may_be_set_aside=receipt.may_be_set_aside,
        contribution=Contribution.of(sealed, judgement, receipt.figures),
        siblings=receipt.sibling_studies,
        scripted=bool(receipt.figures.get("scripted")),
        in_lab=any(
            isinstance(one.plan, Plan) and one.plan.model and one.plan.model.package == LAB_PACKAGE
            for one in sealed.chain
        ),
        events=chain_events(sealed),
    )
