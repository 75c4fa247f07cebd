"""The earlier runs of a study that a new one would otherwise hide."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from refute.base import project
from refute.base.errors import ReceiptError
from refute.plan.sealing import Seal
from refute.receipts.schema import RECEIPT, SEALED, EarlierRun, Receipt
from refute.verdict import Verdict

MOST_NAMED = 3


def earlier_runs(runs: Iterable[Path], seal: Seal, verdict: Verdict) -> list[EarlierRun]:
    """Those under another seal, and those under this one that gave another verdict."""
    found: dict[str, EarlierRun] = {}
    for one in (one for run in runs for one in _known_to(run, seal.study)):
        found.setdefault(one.run, one)
    expected = (verdict, Verdict.NO_VERDICT, None)
    return [one for one in found.values() if not one.is_under(seal) or one.verdict not in expected]


def _known_to(run: Path, study: str) -> Iterator[EarlierRun]:
    """The runs that this one named, which may since have been deleted, and then itself."""
    try:
        receipt = Receipt.read(run / RECEIPT, ReceiptError)
    except ReceiptError:
        seal = None
        with suppress(ReceiptError):
            seal = Seal.read(project.seal_path(run / SEALED, study), ReceiptError)
        yield EarlierRun.of(run.name, seal, None)
    else:
        if receipt.study == study:
            yield from receipt.earlier_runs
            yield EarlierRun.of(run.name, receipt.plan_chain[-1], receipt.verdict)


def earlier_notes(earlier: Sequence[EarlierRun], seal: Seal) -> list[str]:
    """For the verdict line: one note for each outcome."""
    alike: dict[str, list[str]] = {}
    for one in earlier:
        under = "this seal" if one.is_under(seal) else "another seal" if one.plan else "an unknown seal"
        outcome = f"gave {one.verdict}" if one.verdict else "lost its receipt"
        alike.setdefault(f"under {under} {outcome}", []).append(one.run)
    return [
        f"{'an earlier run' if len(names) == 1 else f'{len(names):,} earlier runs'} {outcome}: "
        + ", ".join(names[:MOST_NAMED] + ["and more"] * (len(names) > MOST_NAMED))
        for outcome, names in alike.items()
    ]
