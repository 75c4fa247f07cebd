"""What the store holds, and which of it no receipt refers to."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from refute.base import limits
from refute.base.errors import ReceiptError, RefuteError
from refute.base.files import content_digest, read_bytes
from refute.base.tabular import read_rows
from refute.receipts.runs import REHEARSALS, find_runs, read_receipt
from refute.receipts.schema import CALIBRATION_SCORES, SCORES, UNITS
from refute.receipts.store import Store

IMAGES, RESULTS, LEFTOVERS = "images", "results", "leftovers"


@dataclass
class Holding:
    kept: list[Path] = field(default_factory=list)
    loose: list[Path] = field(default_factory=list)


def size_of(paths: list[Path]) -> int:
    return sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())


def take_stock(artifacts: Path) -> dict[str, Holding]:
    store = Store.of(artifacts)
    keys, images = _referenced(artifacts)
    stock = {kind: Holding() for kind in (IMAGES, RESULTS, LEFTOVERS)}
    for path in store.folder.glob("entries/*/*.json"):
        entry = store.read_entry(path.stem)
        # What is remembered of files and of the hub is small, and spares hashing and a network.
        wanted = entry is not None and (entry.key in keys or not (entry.maker or entry.images))
        images.update(entry.images if entry and wanted else ())
        (stock[RESULTS].kept if wanted else stock[RESULTS].loose).append(path)
    for path in store.folder.glob("images/*/*.png"):
        (stock[IMAGES].kept if path.stem in images else stock[IMAGES].loose).append(path)
    stock[LEFTOVERS].loose += store.folder.glob("*/*/.*.partial")
    stock[LEFTOVERS].loose += artifacts.glob("[!_]*/*/.*.partial")
    stock[LEFTOVERS].loose += [one for one in artifacts.glob(f"{REHEARSALS}/_store-*") if not Store(one).in_use()]
    return stock


def prune(artifacts: Path) -> int:
    """Delete what no receipt refers to, and return its size in bytes."""
    with Store.of(artifacts).exclusive():
        loose = [path for holding in take_stock(artifacts).values() for path in holding.loose]
        freed = size_of(loose)
        for path in [*loose, *Store.of(artifacts).folder.glob("locks/job-*")]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return freed


def _referenced(artifacts: Path) -> tuple[set[str], set[str]]:
    keys: set[str] = set()
    images: set[str] = set()
    for run in find_runs(artifacts):
        try:
            outputs = read_receipt(run).outputs
            keys.update(_column(run, UNITS, "key", outputs))
            for table in (SCORES, CALIBRATION_SCORES):
                images.update(_column(run, table, "image", outputs))
        except RefuteError as cause:
            raise ReceiptError(f"cannot tell what {run} refers to: {cause}. Restore it, or move it away.") from None
    return keys, images


def _column(run: Path, name: str, column: str, outputs: dict[str, str]) -> Iterator[str]:
    if name in outputs:
        data = read_bytes(run / name, limits.TABLE_BYTES, ReceiptError)
        if content_digest(name, data) != outputs[name]:
            raise ReceiptError(f"{name} does not match its hash")
        yield from (row.cells[column] for row in read_rows(data, run / name, [column]))
