"""Bring images that were made elsewhere into the store."""

import io
from itertools import product
from pathlib import Path

import numpy as np

from refute import limits
from refute.errors import TableError
from refute.experiment.apparatus import Unit
from refute.experiment.jobs import CODECS, METHOD
from refute.experiment.measuring import Columns
from refute.files import json_digest, read_bytes, sha256
from refute.pictures import encode_png, open_picture
from refute.plan.schema import Plan
from refute.scores import design_rows, ordered_arms
from refute.store import Store


def listed_files(root: Path, plan: Plan) -> dict[tuple[str, int, str], Path]:
    """The manifest's file for each (prompt, seed, arm). Each must exist, and be listed once."""
    assert plan.images
    manifest = root / plan.images.manifest
    files: dict[tuple[str, int, str], Path] = {}
    lines: dict[Path, int] = {}
    for key, row in design_rows(plan.files[plan.images.manifest], manifest, plan, ["file"]):
        file = files[key] = manifest.parent / row.cells["file"].replace("\\", "/")
        if not file.is_file():
            raise row.error(f"there is no file {file}. Give each path from the manifest's folder.")
        if (first := lines.setdefault(file.resolve(), row.line)) != row.line:
            raise row.error(f"{row.cells['file']} is already on line {first}. Each row needs its own image.")
    return files


def import_images(root: Path, plan: Plan, store: Store) -> tuple[list[Unit], Columns, list[str]]:
    """The units, columns that say which file each image came from, and the store's keys for them."""
    files = listed_files(root, plan)
    arms = ordered_arms({arm for _, _, arm in files})
    paths = [files[key] for key in product(plan.data.prompts, plan.data.seeds, arms)]

    def bring(path: Path) -> tuple[str, str, str]:
        data = read_bytes(path, limits.IMAGE_BYTES, TableError)
        key = json_digest([METHOD, "existing", sha256(data)])
        if entry := store.get(key):
            return entry.images[0], sha256(data), key
        image = store.put_image(encode_png(np.asarray(open_picture(io.BytesIO(data), str(path)))))
        store.put(key, None, images=[image])
        return image, sha256(data), key

    images, originals, keys = zip(*CODECS.map(bring, paths), strict=True)
    each = iter(images)
    units = [Unit(prompt, seed, {arm: next(each) for arm in arms}) for prompt, seed in plan.data.pairs()]
    return units, {"file_sha256": list(originals)}, list(keys)
