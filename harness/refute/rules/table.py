"""The score table: one row per output, and all that a verdict is computed from."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from refute.base import limits
from refute.base.errors import TableError
from refute.base.files import read_bytes
from refute.base.tabular import Row, as_spreadsheet_text, fold, from_spreadsheet_text, one_line, read_rows
from refute.plan.schema import ControlKind, Plan, is_control, is_fake

Floats = NDArray[np.float64]
# A row's prompt, seed and arm.
Key = tuple[str, int, str]
FORMAT = 1
KEY_COLUMNS = ("prompt", "seed", "arm")
GATED_ARMS = ("baseline", "target")
# Sums of squares stay far from overflow below this.
LARGEST_SCORE = 1e12


@dataclass(frozen=True, eq=False)
class ScoreTable:
    prompts: tuple[str, ...]
    seeds: tuple[int, ...]
    # baseline, target, the planted fakes, then the random features.
    arms: tuple[str, ...]
    # Each is (prompt, seed, arm), with NaN for an empty cell.
    columns: dict[str, Floats]
    # By the name in `rules.unchanged`: (prompt, seed, baseline and target), on that measure's own prompts.
    unchanged: dict[str, Floats] = field(default_factory=dict)

    @cached_property
    def fake_arms(self) -> tuple[str, ...]:
        return tuple(filter(is_fake, self.arms))

    @cached_property
    def random_arms(self) -> tuple[str, ...]:
        return tuple(filter(is_control, self.arms))

    @property
    def is_pair_alone(self) -> bool:
        """As a study that stops early leaves it."""
        return self.arms == GATED_ARMS

    def pair_alone(self) -> "ScoreTable":
        columns = {name: cells[:, :, : len(GATED_ARMS)] for name, cells in self.columns.items()}
        return ScoreTable(self.prompts, self.seeds, GATED_ARMS, columns)

    def values(self, column: str, arm: str) -> Floats:
        """One arm's cells, as (prompt, seed)."""
        return self.columns[column][:, :, self.arms.index(arm)]

    def change(self, column: str, arm: str) -> Floats:
        """Steered minus baseline, as (prompt, seed)."""
        return self.values(column, arm) - self.values(column, "baseline")


def control_arm(feature: int) -> str:
    return f"random_{feature}"


def ordered_arms(arms: set[str], plan: Plan) -> tuple[str, ...]:
    if arms == {*GATED_ARMS}:
        return GATED_ARMS
    return (*plan.fixed_arms, *sorted(filter(is_control, arms), key=lambda arm: int(arm.removeprefix("random_"))))


def _spellings(prompts: Sequence[str]) -> dict[str, str]:
    """Each prompt, by the forms that it may have in a table."""
    written = {fold(as_spreadsheet_text(one_line(prompt))): prompt for prompt in prompts}
    return written | {fold(prompt): prompt for prompt in prompts}


def design_rows(data: bytes, path: Path, plan: Plan, columns: Sequence[str]) -> Iterator[tuple[Key, Row]]:
    """Each row with its (prompt, seed, arm). Raises unless the rows are exactly the plan's design."""
    prompts = _spellings(plan.data.prompts)
    seeds, retained = set(plan.data.seeds), _spellings(plan.rules.retained_prompts)
    lines: dict[Key, int] = {}
    fixed = set(plan.fixed_arms)
    arms = set(fixed)
    for row in read_rows(data, path, [*KEY_COLUMNS, *columns]):
        prompt, seed = prompts.get(fold(row.cells["prompt"])), row.seed()
        if prompt is None and fold(row.cells["prompt"]) in retained:
            continue
        if prompt is None:
            raise row.error(f"the prompt {row.cells['prompt']!r} is not in the plan")
        if seed not in seeds:
            raise row.error(f"the seed {row.cells['seed']!r} is not in the plan")
        key = (prompt, seed, arm_of(row))
        if key[2] not in fixed and not is_control(key[2]):
            raise row.error(f"the plan has no arm {key[2]}. Beside its controls, it has {', '.join(plan.fixed_arms)}")
        if key in lines:
            raise row.error(f"{name_of(key)} is already on line {lines[key]}. Keep one row for each output.")
        lines[key] = row.line
        arms.add(key[2])
        if len(arms) > plan.arm_count:
            raise row.error(f"{key[2]} is one more random feature than the plan's {plan.controls.count}")
        yield key, row
    if not lines:
        raise TableError(f"{path}: there are no rows under the header")
    if plan.rules.stops_early and not plan.images and all(arm in GATED_ARMS for *_, arm in lines):
        arms = {*GATED_ARMS}
    else:
        _check_controls(arms, path, plan)
    for key in product(plan.data.prompts, plan.data.seeds, ordered_arms(arms, plan)):
        if key not in lines:
            raise TableError(f"{path}: there is no row for {name_of(key)}. Add one row for each output.")


def name_of(key: Key) -> str:
    return f"{key[0]!r}, seed {key[1]}, {key[2]}"


def prompt_of(row: Row) -> str:
    return from_spreadsheet_text(row.cells["prompt"])


def arm_of(row: Row) -> str:
    arm = fold(row.cells["arm"])
    if arm in GATED_ARMS or re.fullmatch(r"dose_[0-9]+|rival_\w+", arm):
        return arm
    if match := re.fullmatch(r"planted(?:[_ -]?([1-9][0-9]{0,2}))?", arm):
        return "planted" if match[1] in (None, "1") else f"planted_{match[1]}"
    if match := re.fullmatch(r"random[_ -]?([0-9]{1,12})", arm):
        return control_arm(int(match[1]))
    raise row.error(f"the arm {row.cells['arm']!r} is not baseline, target, planted or random_<feature id>")


def _check_controls(arms: set[str], path: Path, plan: Plan) -> None:
    if (count := len(arms) - len(plan.fixed_arms)) != plan.controls.count:
        raise TableError(f"{path}: {count} random features, where the plan has {plan.controls.count}")
    for feature in plan.controls.named:
        if control_arm(feature) not in arms:
            raise TableError(f"{path}: no rows for {control_arm(feature)}, which the plan names as a control")
    claimed = plan.intervention.feature if plan.intervention and plan.control_kind is ControlKind.FEATURES else None
    if claimed is not None and control_arm(claimed) in arms:
        raise TableError(f"{path}: {control_arm(claimed)} is the claimed feature itself")


def read_table(path: Path, plan: Plan) -> ScoreTable:
    return parse_table(read_bytes(path, limits.TABLE_BYTES, TableError), path, plan)


def measured_columns(plan: Plan) -> list[str]:
    return [*plan.scorers, *plan.detectors, *plan.rules.gate_columns, *plan.zoom_columns.values(), "subject"]


def parse_table(data: bytes, path: Path, plan: Plan) -> ScoreTable:
    measured = measured_columns(plan)
    required = measured if plan.rules.gates_subject else measured[:-1]
    prompt_index = {prompt: index for index, prompt in enumerate(plan.data.prompts)}
    seed_index = {seed: index for index, seed in enumerate(plan.data.seeds)}
    by_arm: dict[str, Floats] = {}
    due: dict[str, dict[str, bool]] = {}
    for (prompt, seed, arm), row in design_rows(data, path, plan, required):
        if row.number("format") not in (None, FORMAT):
            raise row.error(f"the table has format {row.cells['format']}. Upgrade refute to read it.")
        if arm not in by_arm:
            due[arm] = _due(arm, plan)
            by_arm[arm] = np.empty((len(prompt_index), len(seed_index), len(measured)))
        by_arm[arm][prompt_index[prompt], seed_index[seed]] = _measurements(row, due[arm], measured, plan)
    arms = ordered_arms(set(by_arm), plan)
    columns = {
        column: np.stack([by_arm[arm][:, :, index] for arm in arms], axis=2) for index, column in enumerate(measured)
    }
    if np.isnan(columns["subject"]).any():
        del columns["subject"]
    unchanged = {} if arms == GATED_ARMS else _unchanged(data, path, plan)
    return ScoreTable(tuple(plan.data.prompts), tuple(plan.data.seeds), arms, columns, unchanged)


def _unchanged(data: bytes, path: Path, plan: Plan) -> dict[str, Floats]:
    if not plan.rules.unchanged:
        return {}
    prompts, rows = _spellings([*plan.data.prompts, *plan.rules.retained_prompts]), dict[Key, Row]()
    for row in read_rows(data, path, [*KEY_COLUMNS, *plan.unchanged_columns.values()]):
        key = (prompts[fold(row.cells["prompt"])], row.seed(), arm_of(row))
        if key[2] in GATED_ARMS and rows.setdefault(key, row) is not row:
            raise row.error(f"{name_of(key)} is already on line {rows[key].line}. Keep one row for each output.")

    def cell(key: Key, column: str) -> float:
        if key not in rows:
            raise TableError(f"{path}: there is no row for {name_of(key)}. Add one row for each output.")
        if (value := rows[key].number(column)) is None or not abs(value) < LARGEST_SCORE:
            raise rows[key].error(f"{column} is {rows[key].cells[column] or 'empty'}, where a finite score is due")
        return value

    measures = {}
    for name, column in plan.unchanged_columns.items():
        keys = product(plan.rules.unchanged[name].prompts or plan.data.prompts, plan.data.seeds, GATED_ARMS)
        measures[name] = np.reshape([cell(key, column) for key in keys], (-1, len(plan.data.seeds), len(GATED_ARMS)))
    return measures


def _due(arm: str, plan: Plan) -> dict[str, bool]:
    """Whether this arm must have a value, for the columns where a detection does not decide that."""
    due = {"subject": plan.rules.gates_subject} | dict.fromkeys(plan.rules.gate_columns, arm in GATED_ARMS)
    return due | dict.fromkeys(plan.zoom_columns.values(), arm == "baseline")


def _measurements(row: Row, due: dict[str, bool], columns: list[str], plan: Plan) -> list[float]:
    undetected = plan.detector is not None and row.number("area") is None
    values = []
    for column in columns:
        value = row.number(column)
        if column in plan.rules.area_columns:
            if value is not None and not 0 < value <= 1:
                raise row.error(f"{column} is {value}. Give a share of the image in (0, 1], or leave it empty.")
        elif value is None or not abs(value) < LARGEST_SCORE:
            if due.get(column, not undetected):
                raise row.error(f"{column} is {row.cells[column] or 'empty'}, where a finite score is due")
            value = None
        values.append(math.nan if value is None else value)
    return values
