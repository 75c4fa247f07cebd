"""Write run folders, and find them again."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from refute.base import limits, project
from refute.base.errors import ReceiptError
from refute.base.files import canonical, checksum_listing, content_digest, now, partial_beside, read_bytes, sha256
from refute.plan.sealing import SealedPlan
from refute.receipts import provenance
from refute.receipts.evidence import Evidence
from refute.receipts.schema import CHECKSUMS, PARENTS, RECEIPT, SEALED, Claim, Fields, ParentReceipt, Receipt
from refute.verdict import Judgement

REHEARSALS = "_rehearsal"


@dataclass(frozen=True)
class StudyResult:
    """A finished study, before it is written down."""

    judgement: Judgement
    figures: Fields = field(default_factory=dict)
    evidence: Evidence | None = None
    # Text files for the run folder, by name.
    files: dict[str, str] = field(default_factory=dict)

    @property
    def evidence_notes(self) -> list[str]:
        return self.evidence.notes() if self.evidence else []

    def to_json(self) -> str:
        return TypeAdapter(StudyResult).dump_json(self).decode()

    @staticmethod
    def from_json(text: str) -> "StudyResult":
        return TypeAdapter(StudyResult).validate_json(text)


def read_receipt(run: Path) -> Receipt:
    return Receipt.read(run / RECEIPT, ReceiptError)


def receipt_digest(run: Path) -> str:
    return content_digest(RECEIPT, read_bytes(run / RECEIPT, limits.RECEIPT_BYTES, ReceiptError))


def anchor_digest(sealed: SealedPlan) -> str | None:
    return sha256(sealed.anchor.to_bytes()) if sealed.anchor else None


def find_runs(artifacts: Path, claim: str = "[!_]*", study: str = "*") -> list[Path]:
    """Run folders, oldest first. Rehearsals are left out."""
    receipts = artifacts.glob(f"{claim}/{study}/[0-9]*/{RECEIPT}")
    return sorted((receipt.parent for receipt in receipts), key=lambda run: run.name)


def latest_run(artifacts: Path, sealed: SealedPlan) -> Path | None:
    """The newest run of exactly this plan."""
    for run in reversed(find_runs(artifacts, *project.split_study(sealed.study))):
        try:
            if read_receipt(run).plan_chain[-1] == sealed.seal:
                return run
        except ReceiptError:
            # A damaged old run must not cost a new one its receipt. `refute verify` reports the damage.
            continue
    return None


def parent_receipt_name(study: str) -> str:
    return f"{PARENTS}/{project.split_study(study)[1]}.json"


def write_run(artifacts: Path, sealed: SealedPlan, result: StudyResult) -> Path:
    """Make a new run folder, which appears whole or not at all."""
    if result.evidence and result.evidence.rehearsal:
        artifacts = artifacts / REHEARSALS
    files = {name: text.encode() for name, text in result.files.items()}
    files |= {f"{SEALED}/{name}": data for plan in sealed.chain for name, data in plan.files.items()}
    parents = {}
    for ancestor in sealed.ancestors:
        if run := latest_run(artifacts, ancestor):
            data = files[parent_receipt_name(ancestor.study)] = (run / RECEIPT).read_bytes()
            parents[ancestor.study] = ParentReceipt(run=run.name, sha256=content_digest(RECEIPT, data))
    receipt = Receipt(
        study=sealed.study,
        created_at=now(),
        verdict=result.judgement.verdict,
        reason=result.judgement.reason,
        notes=[*result.judgement.notes, *result.evidence_notes],
        claim=Claim.of(sealed.plan),
        plan_chain=[plan.seal for plan in sealed.chain],
        plan_anchor=anchor_digest(sealed),
        deviations=[deviation for plan in sealed.chain for deviation in plan.deviations],
        parent_receipts=parents,
        findings=list(result.judgement.findings),
        figures=result.figures,
        evidence=result.evidence,
        outputs={name: content_digest(name, data) for name, data in sorted(files.items())},
        environment=provenance.environment(),
        code=provenance.code(sealed.root),
    )
    files[RECEIPT] = receipt.to_bytes()
    digest = content_digest(RECEIPT, files[RECEIPT])
    files[CHECKSUMS] = checksum_listing(receipt.outputs | {RECEIPT: digest})
    run = artifacts / sealed.study / f"{receipt.created_at:%Y%m%dT%H%M%S.%f}Z-{digest[:8]}"
    with partial_beside(run) as partial:
        for name, data in files.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(canonical(name, data))
        partial.rename(run)
    return run
