"""Compare a language model's remade outputs, and their scores, with the rows of a receipt's score table."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from refute.base.tabular import Row
from refute.reproduce import comparison
from refute.reproduce.comparison import Reproduction
from refute.rules.table import Key, name_of
from refute.study.experiment import TEST, Experiment, Unit


@dataclass
class TextSample:
    experiment: Experiment
    units: Sequence[Unit]
    rows: Mapping[Key, Row]
    result: Reproduction

    def compare(self, thresholds: Mapping[str, float]) -> None:
        plan, units = self.experiment.plan, self.units
        keys = [(unit.prompt, unit.seed, arm) for unit in units for arm in unit.outputs]
        if plan.output == "text":
            # The receipt's own texts are scored, so that one token that fell the other way costs no comparison.
            units = [
                Unit(*pair, {arm: self._text(*pair, arm) for arm in units[0].outputs}) for pair in self.result.pairs
            ]
            self._compare_texts(units)
        whole = self.experiment.whole_columns(units, TEST)
        columns = self.experiment.study_columns(units, TEST, whole) | whole
        scales = {**thresholds, **({"subject": plan.rules.limits["subject"]} if "subject" in columns else {})}
        for column, scale in scales.items():
            self.result.compare_scores(column, self.rows, keys, [columns[column]], scale)
        for column in plan.rules.gate_columns:
            measured = ((key, ours) for key, ours in zip(keys, columns[column], strict=True) if ours is not None)
            errors = {name_of(key): (self.rows[key].number(column) or 0) - ours for key, ours in measured}
            tolerance = max(comparison.GATE_SHARE * plan.rules.limits[column], comparison.LEAST_GATE_TOLERANCE)
            self.result.add_worst(f"{column}, any text", errors, tolerance)

    def _text(self, prompt: str, seed: int, arm: str) -> str:
        row = self.rows[prompt, seed, arm]
        try:
            if isinstance(json.loads(row.cells["text"]), str):
                return row.cells["text"]
        except ValueError:
            pass
        raise row.error("text is not a JSON string")

    def _compare_texts(self, theirs: Sequence[Unit]) -> None:
        assert self.experiment.plan.model
        others = Counter(
            arm
            for one, other in zip(self.units, theirs, strict=True)
            for arm in one.outputs
            if one.outputs[arm] != other.outputs[arm]
        )
        if others and self.experiment.plan.model.precision != "float32":
            self.result.doubts.append(
                f"{others.total()} of {len(self.rows)} texts came out otherwise here. In half precision, rounding does "
                "that, but so could a choice of texts. Run the whole study, and compare its effects."
            )
            return
        allowed = math.ceil(comparison.OTHER_TEXT_SHARE * len(self.units))
        self.result.add_worst("texts that came out otherwise, in any one arm", others or {"": 0}, allowed)
