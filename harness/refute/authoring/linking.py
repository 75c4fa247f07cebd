"""Give files outside the project a name inside it. Plans and receipts get published, and a path can name its owner."""

import os
import shutil
from pathlib import Path

from refute.authoring.pinning import relative
from refute.base.files import ignore_in_git, numbered, write_atomically
from refute.base.tabular import read_rows, write_rows
from refute.plan.reading import Document
from refute.rules.table import KEY_COLUMNS, prompt_of

FOLDER = "_linked"


class Links:
    """Names are given out at once. Nothing is written before `create`."""

    def __init__(self, root: Path, claim: str) -> None:
        self.root = root
        self.folder = next(path for path in numbered(root / FOLDER / claim) if not os.path.lexists(path))
        self._plans = root / "prereg" / claim
        self._targets: dict[Path, Path] = {}
        # The seal covers these, so they are kept with the plans.
        self._copies: dict[Path, bytes] = {}

    def __bool__(self) -> bool:
        return bool(self._targets)

    def mask(self, path: Path, data: bytes) -> str:
        if self._is_outside(path):
            self._copies[path := self._plans / f"mask{path.suffix}"] = data
        return relative(path, self.root)

    def manifest(self, path: Path, data: bytes) -> str:
        rows = list(read_rows(data, path, [*KEY_COLUMNS, "file"]))
        names = [Path(row.cells["file"].replace("\\", "/")) for row in rows]
        if not (self._is_outside(path) or any(n.is_absolute() or self._is_outside(path.parent / n) for n in names)):
            return relative(path, self.root)
        links: dict[Path, Path] = {}
        table = []
        for row, name in zip(rows, names, strict=True):
            link = links.setdefault(path.parent / name, self.folder / "images" / f"{len(links)}-{name.name}")
            cells = [prompt_of(row), row.cells["seed"], row.cells["arm"], relative(link, self._plans)]
            table.append([*cells, row.cells.get("sha256", "")])
        self._targets |= {link: target for target, link in links.items()}
        self._copies[path := self._plans / "manifest.csv"] = write_rows([*KEY_COLUMNS, "file", "sha256"], table)
        return relative(path, self.root)

    def models(self, section: Document, name: str = "") -> Document:
        """With a new path for each model in it that is outside."""
        if "path" not in section:
            return {key: self.models(part, key) if isinstance(part, dict) else part for key, part in section.items()}
        if "package" in section or not self._is_outside(source := self.root / section["path"]):
            return section
        folder = self.folder / name
        if section.get("kind") == "sparsify" and "file" not in section:
            # Only its folder's name says which layer it reads.
            folder /= source.name
        # Only the pinned files: their folder may be the home folder, with the project in it.
        self._targets |= {folder / file: source / file for file in section["sha256"]}
        return section | {"path": relative(folder, self.root)}

    def create(self) -> None:
        for path, data in self._copies.items():
            write_atomically(path, data)
        if self._targets:
            ignore_in_git(self.folder)
        for link, target in self._targets.items():
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                link.symlink_to(target.resolve())
            except OSError:
                # Windows lets few users make links.
                shutil.copyfile(target, link)

    def _is_outside(self, path: Path) -> bool:
        return not Path(os.path.normpath(path.expanduser().absolute())).is_relative_to(self.root)
