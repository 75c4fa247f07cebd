"""Measure images as a plan prescribes, into the columns of a score table."""

from collections.abc import Sequence
from typing import Any

from refute.base.tabular import write_rows
from refute.rules.table import FORMAT
from refute.study.experiment import Experiment, Unit

# A list of cells for each column, with one cell for each image.
Columns = dict[str, list[Any]]
SCORE_DECIMALS = 6
BOX_FIELDS = ("left", "top", "right", "bottom", "score")


def whole_image_columns(experiment: Experiment, units: Sequence[Unit], phase: str) -> Columns:
    """The first scorer's score of each whole image, and its likeness to its own prompt."""
    rows = experiment.score(experiment.plan.first_scorer, units, phase, subject=True)
    return {"whole": _rounded(rows, 0), "subject": _rounded(rows, 1)}


def study_columns(experiment: Experiment, units: Sequence[Unit], phase: str, whole: Columns | None = None) -> Columns:
    """What the rules read. An image with no detection is scored whole, for an exploratory figure."""
    plan = experiment.plan
    columns: Columns = {}
    boxes = {column: experiment.detect(column, units, phase) for column in plan.detectors}
    crops = (
        [box.crop(plan.measure.crop_scale) if box else None for box in boxes["area"]]
        if plan.measure.crop_scale
        else None
    )
    for scorer in plan.scorers:
        if whole and not crops and scorer == plan.first_scorer:
            columns[scorer] = whole["whole"]
        else:
            columns[scorer] = _rounded(experiment.score(scorer, units, phase, crops), 0)
    for column, found in boxes.items():
        columns[column] = [box and float(f"{box.area:.8g}") for box in found]
    for name in BOX_FIELDS if boxes else ():
        columns[f"box_{name}"] = [box and round(getattr(box, name), 4) for box in boxes["area"]]
    return columns


def table_text(units: Sequence[Unit], columns: Columns) -> str:
    images = ((unit.prompt, unit.seed, arm, image) for unit in units for arm, image in unit.outputs.items())
    rows = ([*key, *cells, image, FORMAT] for (*key, image), *cells in zip(images, *columns.values(), strict=True))
    return write_rows(["prompt", "seed", "arm", *columns, "image", "format"], rows).decode()


def _rounded(rows: list[list[float]], index: int) -> list[float]:
    return [round(row[index], SCORE_DECIMALS) for row in rows]
