"""The table that lists existing images."""

import re
from pathlib import Path
from typing import NamedTuple

from refute.base.tabular import Row
from refute.plan.schema import Plan
from refute.rules.table import design_rows


class Listed(NamedTuple):
    # As the manifest gives it.
    name: str
    path: Path
    # Of the file, if the manifest states it.
    sha256: str | None
    row: Row


Manifest = dict[tuple[str, int, str], Listed]


def read_manifest(root: Path, plan: Plan) -> Manifest:
    """The file for each (prompt, seed, arm). No file may serve twice."""
    assert plan.images
    path = root / plan.images.manifest
    listed: Manifest = {}
    lines: dict[Path, int] = {}
    for key, row in design_rows(plan.files[plan.images.manifest], path, plan, ["file"]):
        name, digest = row.cells["file"].replace("\\", "/"), row.cells.get("sha256", "").lower()
        if not name or "\0" in name:
            raise row.error("file is not a path. Give the image's path from the manifest's folder.")
        if not re.fullmatch("([0-9a-f]{64})?", digest):
            raise row.error(f"sha256 is {digest!r}, which is not 64 hexadecimal digits")
        listed[key] = Listed(name, path.parent / name, digest or None, row)
        if (first := lines.setdefault(listed[key].path.resolve(), row.line)) != row.line:
            raise row.error(f"{name} is already on line {first}. Each row needs its own image.")
    return listed


def require_files(listed: Manifest) -> None:
    for entry in listed.values():
        if not entry.path.is_file():
            raise entry.row.error(f"there is no file {entry.path}. Give each path from the manifest's folder.")
