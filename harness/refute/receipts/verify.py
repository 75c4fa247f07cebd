"""Check that a run folder is intact and that its verdict follows from its scores. No model is needed."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from refute import kinds, limits
from refute.errors import ReceiptError, RefuteError, TableError
from refute.files import checksum_listing, content_digest, read_bytes
from refute.plan.schema import Plan
from refute.plan.sealing import SealedPlan, open_sealed
from refute.receipts.runs import StudyResult, parent_receipt_name, read_receipt
from refute.receipts.schema import CHECKSUMS, RECEIPT, SCORES, SEALED, Claim, Receipt
from refute.rules.judge import figures, judge
from refute.scores import read_table
from refute.store import Store
from refute.tabular import read_rows
from refute.verdict import Verdict


@dataclass
class Verification:
    receipt: Receipt
    problems: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    # What could not be checked, and why.
    absent: list[str] = field(default_factory=list)


def verify_run(run: Path, *, store: Store | None = None, run_plan_code: bool = False) -> Verification:
    result = Verification(read_receipt(run))
    result.problems += _file_problems(run, result.receipt)
    if result.problems:
        return result
    result.checked.append(f"hashes of {len(result.receipt.outputs) + 1} files")
    try:
        sealed = open_sealed(run / SEALED, result.receipt.study)
        result.problems += _chain_problems(run, result.receipt, sealed)
        result.checked.append(
            f"{len(sealed.chain)} plans and {len(result.receipt.parent_receipts)} parent receipts"
        )
        _check_verdict(run, sealed, result, run_plan_code)
        if result.receipt.evidence:
            _check_images(run, store, result)
    except RefuteError as error:
        result.problems.append(str(error))
    return result


def _file_problems(run: Path, receipt: Receipt) -> Iterator[str]:
    def contents(name: str) -> bytes:
        return read_bytes(run / name, limits.TABLE_BYTES, ReceiptError)

    expected = receipt.outputs | {RECEIPT: content_digest(RECEIPT, contents(RECEIPT))}
    present = {path.relative_to(run).as_posix() for path in run.rglob("*") if path.is_file()}
    for name in sorted(present | {*expected, CHECKSUMS}):
        if name not in present:
            yield f"{name} is missing"
        elif name == CHECKSUMS:
            if contents(name).splitlines() != checksum_listing(expected).splitlines():
                yield f"{CHECKSUMS} does not match {RECEIPT}: one of them was changed"
        elif name not in expected:
            yield f"{name} is not part of this run"
        elif content_digest(name, contents(name)) != expected[name]:
            yield f"{name} does not match its hash in {RECEIPT}"


def _chain_problems(run: Path, receipt: Receipt, sealed: SealedPlan) -> Iterator[str]:
    recorded = {
        "plan_chain": receipt.plan_chain == [plan.seal for plan in sealed.chain],
        "deviations": receipt.deviations == [one for plan in sealed.chain for one in plan.deviations],
        "claim": receipt.claim == Claim.of(sealed.plan),
    }
    yield from (
        f"{RECEIPT}: {name} differs from the sealed plan" for name, same in recorded.items() if not same
    )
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
        for section, source in sealed.steering.sources.items():
            used = receipt.evidence.weights.get(section)
            if not used or not source.sha256.items() <= used.files.items():
                yield f"{RECEIPT}: the weights of {section} are not the ones that the plan pins"


def _check_verdict(run: Path, sealed: SealedPlan, result: Verification, run_plan_code: bool) -> None:
    receipt = result.receipt
    if receipt.evidence and receipt.evidence.rehearsal:
        if receipt.verdict is not Verdict.NO_VERDICT:
            result.problems.append(f"{RECEIPT} gives a verdict on a rehearsal")
        result.absent.append("a verdict: this is a rehearsal on random weights")
        return
    again = _rejudge(run, sealed, result, run_plan_code)
    compared = {
        "findings": _same(
            [asdict(finding) | {"sentence": ""} for finding in receipt.findings],
            [asdict(finding) | {"sentence": ""} for finding in again.judgement.findings],
        ),
        "figures": _same(receipt.figures, again.figures),
    }
    result.problems += [
        f"{RECEIPT}: its {name} do not follow from the scores" for name, same in compared.items() if not same
    ]
    if receipt.verdict is Verdict.NO_VERDICT:
        result.absent.append(f"a verdict: {receipt.reason}")
    elif receipt.verdict is not again.judgement.verdict:
        result.problems.append(
            f"{RECEIPT} says {receipt.verdict}, but the scores give {again.judgement.verdict}"
        )
    else:
        result.checked.append(f"the verdict {receipt.verdict}, recomputed from the scores")


def _rejudge(run: Path, sealed: SealedPlan, result: Verification, run_plan_code: bool) -> StudyResult:
    plan = sealed.plan
    if not isinstance(plan, Plan):
        return kinds.rejudge(run, sealed)
    if result.receipt.evidence is None:
        raise ReceiptError(f"{RECEIPT} does not say which weights made the scores")
    given = {}
    if plan.rules.own and not run_plan_code:
        # A stranger's evidence must not run code on the verifier's machine.
        given = {f.check: f for f in result.receipt.findings if f.rule in plan.rules.own}
        if any(check.rule in plan.rules.own and check not in given for check in plan.checks()):
            raise ReceiptError(f"{RECEIPT} lacks a finding for one of the plan's own rules")
        result.absent.append(
            f"the plan's own rules ({', '.join(plan.rules.own)}) were taken on trust. "
            f"Read their code in {SEALED}/, then pass --run-plan-code"
        )
    table = read_table(run / SCORES, plan)
    return StudyResult(judge(table, plan, given=given), figures(table, plan))


def _same(first: object, second: object) -> bool:
    """Equal, but for the last digits, which vary between machines."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-8, abs_tol=1e-9)
    return first == second


def image_hashes(table: Path) -> set[str]:
    """The images that a run's scores.csv or calibration.csv lists."""
    rows = read_rows(read_bytes(table, limits.TABLE_BYTES, TableError), table, ["image"])
    return {row.cells["image"] for row in rows}


def _check_images(run: Path, store: Store | None, result: Verification) -> None:
    listed = image_hashes(run / SCORES)
    present = {image for image in listed if store and store.image_path(image).exists()}
    if store and present:
        altered = sorted(present - store.intact_images(present))
        result.problems += [f"{store.image_path(image)} does not match its hash" for image in altered]
        result.checked.append(f"hashes of {len(present):,} images")
    if len(present) < len(listed):
        result.absent.append(f"{len(listed) - len(present):,} of {len(listed):,} images")
