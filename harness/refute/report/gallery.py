"""Baseline beside steered images, for a selection that the plan's order fixes."""

import base64
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from PIL import Image

from refute.base.errors import RefuteError
from refute.base.pictures import Crop, Detection, decode_png
from refute.base.tabular import Row
from refute.receipts.store import Store
from refute.report.study import Study

THUMBNAIL_SIDE = 288
# Smaller images keep every pixel.
LOSSLESS_SIDE = 96
GALLERIES = 4
# So that full galleries take under 3.4 MB in base64, whatever the images show.
PICTURE_BYTES = 26_000


@dataclass(frozen=True)
class Picture:
    # Of the stored image, in whose pixels boxes are given.
    width: int
    height: int
    uri: str

    @property
    def is_tiny(self) -> bool:
        return max(self.width, self.height) <= LOSSLESS_SIDE


@dataclass(frozen=True)
class Cell:
    arm: str
    image: str
    # None if the store lacks the image, or holds an altered one.
    picture: Picture | None
    score: float | None
    box: Detection | None
    crop: Crop | None


@dataclass(frozen=True)
class Gallery:
    study: Study
    # Other studies that judged the same baselines and targets.
    shared_with: list[str]
    # By prompt.
    cells: dict[str, list[Cell]]

    @property
    def first_pair(self) -> tuple[str, list[Cell]] | None:
        """The first prompt, with its baseline and its target."""
        prompt, cells = next(iter(self.cells.items()))
        return (prompt, cells[:2]) if all(cell.picture for cell in cells[:2]) else None

    @property
    def missing(self) -> int:
        return sum(cell.picture is None for cells in self.cells.values() for cell in cells)


def galleries(studies: Sequence[Study], store: Store) -> tuple[list[Gallery], dict[str, Picture], list[str]]:
    """The galleries, the pictures that they share by hash, and the studies for which there was no room."""
    studies = [study for study in studies if study.has_images]
    # Studies of the same baselines and targets share one gallery. A crop study's also has the boxes.
    alike: dict[tuple[str, ...], list[Study]] = {}
    for study in sorted(studies, key=lambda study: study.plan.detector is None):
        pairs = tuple(row.cells["image"] for rows in study.selection.values() for row in rows[:2])
        alike.setdefault(pairs, []).append(study)
    shown = [(study, [other.name for other in others]) for study, *others in alike.values()]
    left_out = [name for study, names in shown[GALLERIES:] for name in (study.name, *names)]
    selected = (row for study, _ in shown[:GALLERIES] for rows in study.selection.values() for row in rows)
    wanted = list(dict.fromkeys(row.cells["image"] for row in selected))
    with ThreadPoolExecutor(4) as pool:
        loaded = zip(wanted, pool.map(lambda image: _picture(store, image), wanted), strict=True)
        pictures = {image: picture for image, picture in loaded if picture}
    made = [
        Gallery(
            study,
            names,
            {prompt: [_cell(study, row, pictures) for row in rows] for prompt, rows in study.selection.items()},
        )
        for study, names in shown[:GALLERIES]
    ]
    return made, pictures, left_out


def _cell(study: Study, row: Row, pictures: dict[str, Picture]) -> Cell:
    picture, box, crop = pictures.get(row.cells["image"]), None, None
    if picture and study.plan.crop_scale and row.number("area") is not None:
        left, top, right, bottom, score = (
            float(row.cells[f"box_{field}"]) for field in ("left", "top", "right", "bottom", "score")
        )
        box = Detection(left, top, right, bottom, score, picture.width, picture.height)
        crop = box.crop(study.plan.crop_scale)
    return Cell(row.cells["arm"], row.cells["image"], picture, row.number(study.plan.first_scorer), box, crop)


def _picture(store: Store, sha256: str) -> Picture | None:
    try:
        image = decode_png(store.read_image(sha256))
    except (RefuteError, OSError):
        return None
    width, height = image.size
    kind, side = "png" if max(image.size) <= LOSSLESS_SIDE else "jpeg", THUMBNAIL_SIDE
    while True:
        file = io.BytesIO()
        image.thumbnail((side, side), Image.Resampling.BILINEAR)
        image.save(file, kind, quality=80)
        if file.tell() <= PICTURE_BYTES:
            return Picture(width, height, f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}")
        side = max(image.size) * 3 // 4
