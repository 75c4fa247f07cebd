from pathlib import Path
from typing import Annotated

import typer

from refute.cli._options import Artifacts


def store(
    prune: Annotated[bool, typer.Option("--prune", help="Delete what no receipt refers to.")] = False,
    artifacts: Artifacts = None,
) -> None:
    """Show what the store of images and scores holds, or prune it."""
    from refute.base import project
    from refute.base.errors import ReceiptError
    from refute.base.files import size_text
    from refute.receipts import housekeeping

    folder = artifacts.resolve() if artifacts else project.artifacts_folder(project.find_root(Path.cwd()))
    if not folder.is_dir():
        raise ReceiptError(f"there is no folder {folder}")
    if prune:
        print(f"Freed {size_text(housekeeping.prune(folder))}.")
    stock = housekeeping.take_stock(folder)
    print(f"{'':<10}{'kept':>28}{'in no receipt':>28}")
    for kind, holding in stock.items():
        cells = (f"{len(paths):,} ({size_text(housekeeping.size_of(paths))})" for paths in vars(holding).values())
        print(f"{kind:<10}" + "".join(f"{cell:>28}" for cell in cells))
    if any(holding.loose for holding in stock.values()):
        print("`refute store --prune` deletes what is in no receipt. That includes the work of an unfinished run.")
