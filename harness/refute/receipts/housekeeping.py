"""What the store holds, and which of it no receipt refers to."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from refute.receipts.references import referenced
from refute.receipts.runs import REHEARSALS
from refute.receipts.store import Store

IMAGES, RESULTS, LEFTOVERS = "images", "results", "leftovers"
# Glob patterns for the names that refute gives. A file of any other name is someone else's.
HASH, UUID = "[0-9a-f]" * 64, "[0-9a-f]" * 32


@dataclass
class Holding:
    kept: list[Path] = field(default_factory=list)
    loose: list[Path] = field(default_factory=list)


def size_of(paths: list[Path]) -> int:
    return sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())


def take_stock(artifacts: Path) -> dict[str, Holding]:
    store = Store.of(artifacts)
    needed = referenced(artifacts)
    stock = {kind: Holding() for kind in (IMAGES, RESULTS, LEFTOVERS)}
    for path in store.folder.glob(f"entries/*/{HASH}.json"):
        entry = store.read_entry(path.stem)
        # What is remembered of files and of the hub is small, and spares hashing and a network.
        wanted = path.stem in needed or (entry is not None and not (entry.maker or entry.images))
        needed.update(entry.images if entry and wanted else ())
        (stock[RESULTS].kept if wanted else stock[RESULTS].loose).append(path)
    for path in store.folder.glob(f"images/*/{HASH}.png"):
        (stock[IMAGES].kept if path.stem in needed else stock[IMAGES].loose).append(path)
    stock[LEFTOVERS].loose += store.folder.glob(f"*/*/.{UUID}.partial")
    stock[LEFTOVERS].loose += artifacts.glob(f"[!_]*/*/.{UUID}.partial")
    rehearsals = artifacts.glob(f"{REHEARSALS}/_store-{UUID}")
    stock[LEFTOVERS].loose += [one for one in rehearsals if not Store(one).in_use()]
    return stock


def prune(artifacts: Path) -> int:
    """Delete what no receipt refers to, and return its size in bytes."""
    with Store.of(artifacts).exclusive():
        loose = [path for holding in take_stock(artifacts).values() for path in holding.loose]
        freed = size_of(loose)
        for path in [*loose, *Store.of(artifacts).folder.glob("locks/job-*")]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return freed
