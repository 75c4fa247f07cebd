"""Check that a run folder is intact and that its verdict follows from its scores. No model is needed.

The folder may be a stranger's: no link in it is followed, and none of its code is run unless that is asked for.
"""

import math
import stat
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from refute import __version__
from refute.base import limits
from refute.base.errors import ReceiptError, RefuteError, TableError
from refute.base.files import checksum_listing, content_digest, read_bytes
from refute.base.tabular import read_rows
from refute.plan.schema import Plan
from refute.plan.sealing import SealedPlan, open_sealed
from refute.rating import study as rating
from refute.receipts.runs import StudyResult, anchor_digest, parent_receipt_name, read_receipt, receipt_digest
from refute.receipts.schema import CALIBRATION_SCORES, CHECKSUMS, RECEIPT, SCORES, SEALED, Claim, Fields, Receipt
from refute.receipts.store import Store
from refute.rules.added import measured
from refute.rules.judge import figures, flags, judge, listed_checks
from refute.rules.table import read_table
from refute.verdict import Judgement, Verdict

# File managers leave these in any folder that they show.
LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


class Level(StrEnum):
    INTACT = "intact"
    SIGNED = "signed"
    ANCHORED = "anchored"
    DRAWN = "seeds drawn from the plan's anchor"


@dataclass
class Verification:
    receipt: Receipt
    receipt_sha256: str
    sealed: SealedPlan | None = None
    # Recomputed, with this release's wording. None unless all of it was, and the receipt gives a verdict.
    confirmed: Judgement | None = None
    # Recomputed along with `confirmed`.
    figures: Fields = field(default_factory=dict)
    # Why no verdict was confirmed, though nothing is wrong with the files.
    unconfirmed: str = ""
    # Those that hold, each with its grounds.
    levels: dict[Level, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    # What a reader of the verdict must know.
    cautions: list[str] = field(default_factory=list)
    # What could not be checked, and why.
    absent: list[str] = field(default_factory=list)

    def lacks_a_verdict(self, why: str) -> None:
        self.absent.append(f"a verdict: {why}")
        self.confirmed, self.unconfirmed = None, why


def verify_run(run: Path, *, store: Store | None = None, run_plan_code: bool = False) -> Verification:
    run = run.resolve()
    result = Verification(own_receipt(run), receipt_digest(run))
    receipt = result.receipt
    try:
        result.problems += file_problems(run, receipt)
        if result.problems:
            return result
        sealed = result.sealed = open_sealed(run / SEALED, receipt.study)
        result.problems += chain_problems(run, receipt, sealed)
        _check_verdict(run, sealed, result, run_plan_code)
        if receipt.evidence:
            result.cautions += receipt.evidence.notes() + receipt.evidence.version_notes(receipt.environment)
            if receipt.evidence.steering:
                result.cautions += receipt.evidence.steering.lines(sealed.scored_plan)
            _check_images(run, store, result)
    except RefuteError as error:
        result.problems.append(str(error))
    if result.problems:
        result.confirmed = None
    else:
        result.levels[Level.INTACT] = (
            f"{len(receipt.outputs) + 1} files, {len(receipt.plan_chain)} plan(s) and "
            f"{len(receipt.parent_receipts)} parent receipt(s) match their hashes"
        )
    return result


def read_intact(run: Path) -> Receipt:
    """The receipt of a folder whose files all match it."""
    receipt = own_receipt(run)
    if problem := next(file_problems(run, receipt), None):
        raise ReceiptError(f"{run}: {problem}")
    return receipt


def own_receipt(run: Path) -> Receipt:
    if (run / RECEIPT).is_symlink():
        raise ReceiptError(f"{run / RECEIPT} is a link, where a plain file is due")
    return read_receipt(run)


def file_problems(run: Path, receipt: Receipt) -> Iterator[str]:
    def contents(name: str) -> bytes:
        return read_bytes(run / name, limits.TABLE_BYTES, ReceiptError)

    expected = receipt.outputs | {RECEIPT: receipt_digest(run)}
    modes = {path.relative_to(run).as_posix(): path.lstat().st_mode for path in run.rglob("*")}
    present = {name for name, mode in modes.items() if not stat.S_ISDIR(mode)}
    for name in sorted(present | {*expected, CHECKSUMS}):
        if name not in present:
            yield f"{name} is missing"
        elif not stat.S_ISREG(modes[name]):
            yield f"{name} is a link or a device, where a plain file is due"
        elif name == CHECKSUMS:
            if contents(name).splitlines() != checksum_listing(expected).splitlines():
                yield f"{CHECKSUMS} does not match {RECEIPT}: one of them was changed"
        elif name in expected:
            if content_digest(name, contents(name)) != expected[name]:
                yield f"{name} does not match its hash in {RECEIPT}"
        elif Path(name).name not in LITTER:
            yield f"{name} is not part of this run"


def chain_problems(run: Path, receipt: Receipt, sealed: SealedPlan) -> Iterator[str]:
    recorded = {
        "plan_chain": receipt.plan_chain == [plan.seal for plan in sealed.chain],
        "plan_anchor": receipt.plan_anchor == anchor_digest(sealed),
        "deviations": receipt.deviations == [one for plan in sealed.chain for one in plan.deviations],
        "claim": receipt.claim == Claim.of(sealed.plan),
    }
    yield from (f"{RECEIPT}: {name} differs from the sealed plan" for name, same in recorded.items() if not same)
    if receipt.created_at < sealed.seal.sealed_at:
        yield f"{RECEIPT} is older than its plan's seal"
    seals = {ancestor.study: ancestor.seal for ancestor in sealed.ancestors}
    for study, parent in receipt.parent_receipts.items():
        name = parent_receipt_name(study)
        if receipt.outputs.get(name) != parent.sha256:
            yield f"{name} is not the parent receipt that {RECEIPT} pins"
        elif Receipt.read(run / name, ReceiptError).plan_chain[-1:] != [seals.get(study)]:
            yield f"{name} is the receipt of another plan"
    if receipt.evidence and not receipt.evidence.rehearsal:
        for section, source in sealed.scored_plan.sources.items():
            used = receipt.evidence.weights.get(section)
            pinned = source.sha256 | sealed.lock.inputs.get(section, {})
            if not used or not pinned.items() <= used.files.items():
                yield f"{RECEIPT}: the weights of {section} are not the ones that the plan pins"


def _check_verdict(run: Path, sealed: SealedPlan, result: Verification, run_plan_code: bool) -> None:
    receipt = result.receipt
    if receipt.stopped or (receipt.evidence and receipt.evidence.rehearsal):
        what = "a study that stopped before any test output" if receipt.stopped else "a rehearsal on random weights"
        if receipt.verdict is not Verdict.NO_VERDICT or receipt.findings or receipt.figures:
            result.problems.append(f"{RECEIPT} gives a verdict, findings or figures on {what}")
        if receipt.stopped and SCORES in receipt.outputs:
            result.problems.append(f"{RECEIPT} lists scores for {what}")
        result.lacks_a_verdict(f"this is {what}")
        return
    # A stranger's evidence must not run code on the verifier's machine.
    on_trust = [*sealed.plan.rules.own] if isinstance(sealed.plan, Plan) and not run_plan_code else []
    again = _rejudge(run, sealed, receipt, on_trust)
    recorded, recomputed = (
        {"findings": [asdict(finding) | {"sentence": ""} for finding in findings], "figures": reported}
        for findings, reported in [(receipt.findings, receipt.figures), (again.judgement.findings, again.figures)]
    )
    release = "" if receipt.code.version == __version__ else f" (it names refute {receipt.code.version}: try that)"
    for part in recorded:
        if where := next(_differences(recorded[part], recomputed[part], part), None):
            result.problems.append(f"{RECEIPT}: {where} does not follow from the scores{release}")
    if receipt.verdict is Verdict.NO_VERDICT:
        result.lacks_a_verdict(f"the run withheld one. {receipt.reason}")
    elif receipt.verdict is not again.judgement.verdict:
        result.problems.append(f"{RECEIPT} says {receipt.verdict}, but the scores give {again.judgement.verdict}")
    elif on_trust:
        result.lacks_a_verdict(
            f"the plan's own rules ({', '.join(on_trust)}) are its author's code, which was not run. "
            f"Read it in {SEALED}/, then pass --run-plan-code"
        )
    else:
        result.confirmed, result.figures = again.judgement, again.figures
        result.cautions += flags(again.figures)
        result.cautions += [measured(sealed.plan)] if isinstance(sealed.plan, Plan) else []


def _rejudge(run: Path, sealed: SealedPlan, receipt: Receipt, on_trust: list[str]) -> StudyResult:
    if not isinstance(sealed.plan, Plan):
        return rating.rejudge(run, sealed)
    plan = sealed.scored_plan
    if receipt.evidence is None:
        raise ReceiptError(f"{RECEIPT} does not say which weights made the scores")
    if (receipt.evidence.steering is None) != (plan.images is not None):
        raise ReceiptError(f"{RECEIPT} and its plan differ on whether refute made the images")
    given = {finding.check: finding for finding in receipt.findings if finding.rule in on_trust}
    if any(check.rule in on_trust and check not in given for check in listed_checks(plan)):
        raise ReceiptError(f"{RECEIPT} lacks a finding for one of the plan's own rules")
    table = read_table(run / SCORES, plan)
    return StudyResult(judge(table, plan, given=given), figures(table, plan))


def _differences(recorded: object, recomputed: object, where: str) -> Iterator[str]:
    """A later release may report more than was recorded, and last digits vary between machines."""
    if isinstance(recorded, dict) and isinstance(recomputed, dict):
        for key, value in recorded.items():
            yield from _differences(value, recomputed.get(key, ...), f"{where}.{key}")
    elif isinstance(recorded, list) and isinstance(recomputed, list) and len(recorded) == len(recomputed):
        for at, (one, other) in enumerate(zip(recorded, recomputed, strict=True)):
            yield from _differences(one, other, f"{where}.{at}")
    elif isinstance(recorded, float) and isinstance(recomputed, float):
        if not math.isclose(recorded, recomputed, rel_tol=1e-8, abs_tol=1e-9):
            yield where
    elif recorded != recomputed:
        yield where


def image_hashes(table: Path) -> set[str]:
    """The images that a run's scores.csv or calibration.csv lists."""
    rows = read_rows(read_bytes(table, limits.TABLE_BYTES, TableError), table, ["image"])
    return {row.cells["image"] for row in rows}


def run_images(run: Path, receipt: Receipt) -> set[str]:
    has_images = receipt.evidence and receipt.evidence.outputs == "images"
    tables = [name for name in (SCORES, CALIBRATION_SCORES) if has_images and name in receipt.outputs]
    return {image for name in tables for image in image_hashes(run / name)}


def _check_images(run: Path, store: Store | None, result: Verification) -> None:
    listed = run_images(run, result.receipt)
    paths = {image: store.image_path(image) for image in listed} if store else {}
    present = {image for image, path in paths.items() if path.exists()}
    if store and present:
        readable = [one for one in present if paths[one].is_file() and paths[one].stat().st_size <= limits.IMAGE_BYTES]
        altered = sorted(present - store.intact_images(readable))
        result.problems += [f"{paths[image]} does not match its hash" for image in altered]
        result.checked.append(f"hashes of {len(present):,} images")
    if len(present) < len(listed):
        result.absent.append(f"{len(listed) - len(present):,} of {len(listed):,} images")
