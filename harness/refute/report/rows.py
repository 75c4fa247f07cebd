"""The few rows of a score table that a page shows. Parsing them all could take a minute."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from refute.base import limits
from refute.base.errors import TableError
from refute.base.files import read_bytes
from refute.base.tabular import Row, as_spreadsheet_text, fold, one_line, read_rows
from refute.plan.schema import Plan
from refute.receipts.schema import SCORES
from refute.rules.table import KEY_COLUMNS

PLOTTED_PAIRS = 400
SHOWN_PROMPTS = 6


def evenly[T](items: Sequence[T], most: int) -> list[T]:
    """A selection that depends on order alone, so that it cannot favour a result."""
    count = min(most, len(items))
    return [items[at * len(items) // count] for at in range(count)]


class Rows:
    """A run lists its pairs in plan order, each with the fixed arms first, so a row is found by counting."""

    def __init__(self, run: Path, plan: Plan, *, pair_alone: bool) -> None:
        self.plan, self.path, self._stride = plan, run / SCORES, 2 if pair_alone else plan.arm_count
        self._header, *self._lines = read_bytes(self.path, limits.TABLE_BYTES, TableError).splitlines()

    def pairs(self, numbers: Iterable[int], arms: int) -> list[list[Row]]:
        """For each of these pairs, the rows of its first `arms` arms."""
        data, stride = self.plan.data, self._stride
        numbers = list(numbers)
        lines = [line for number in numbers for line in self._lines[number * stride : number * stride + arms]]
        rows = list(read_rows(b"\n".join([self._header, *lines]), self.path, KEY_COLUMNS))
        pairs = [rows[at * arms : (at + 1) * arms] for at in range(len(numbers))]
        for number, pair in zip(numbers, pairs, strict=True):
            prompt, seed = data.prompts[number // len(data.seeds)], data.seeds[number % len(data.seeds)]
            due = (fold(as_spreadsheet_text(one_line(prompt))), str(seed))
            found = [(fold(row.cells["prompt"]), row.cells["seed"]) for row in pair]
            if found != [due] * arms or any(
                row.cells["arm"] != arm for row, arm in zip(pair, self.plan.fixed_arms, strict=False)
            ):
                raise TableError(f"{self.path}: the rows are not in the order in which a run writes them")
        return pairs

    def selection(self, arms: Collection[str]) -> dict[str, list[Row]]:
        """By prompt, these arms' rows at the first seed."""
        data = self.plan.data
        chosen = evenly(range(len(data.prompts)), SHOWN_PROMPTS)
        pairs = self.pairs([at * len(data.seeds) for at in chosen], self._stride)
        by_arm = [{row.cells["arm"]: row for row in rows} for rows in pairs]
        return {data.prompts[at]: [rows[arm] for arm in arms] for at, rows in zip(chosen, by_arm, strict=True)}

    @cached_property
    def changes(self) -> list[dict[str, float]]:
        """Target minus baseline under each scorer, and in log `area`. Dropped pairs are left out."""
        numbers = range(len(self.plan.data.prompts) * len(self.plan.data.seeds))
        changes = []
        for baseline, target in self.pairs(evenly(numbers, PLOTTED_PAIRS), 2):
            change = {}
            if self.plan.detector:
                before, after = baseline.number("area"), target.number("area")
                if before is None or after is None:
                    continue
                change["area"] = math.log(after / before)
            for scorer in self.plan.scorers:
                change[scorer] = float(target.cells[scorer]) - float(baseline.cells[scorer])
            changes.append(change)
        return changes
