"""Experiments that test nothing. Their rules could be applied, but neither outcome would be about the claim."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from refute.base.errors import ExperimentError
from refute.plan.schema import Plan
from refute.receipts.evidence import AppliedEdit
from refute.rules.table import Key, ScoreTable, design_rows, name_of

# An addition of over this many median norms must show in some output. Sampling hides far more than rounding does.
STRENGTH_THAT_SHOWS = {"image": 0.05, "logits": 0.05, "text": 0.9}
# A subject score is 100 x a cosine.
LEAST_SUBJECT = -100


def outputs_in(data: bytes, path: Path, plan: Plan) -> dict[Key, str]:
    """Each row's image hash, text or logits. Empty for a table that does not give them all."""
    outputs = {key: row.cells.get(plan.output, "") for key, row in design_rows(data, path, plan, [])}
    return outputs if all(outputs.values()) else {}


def require_a_test(table: ScoreTable, plan: Plan, outputs: Mapping[Key, str], applied: AppliedEdit | None) -> None:
    if cause := next(_causes(table, plan, outputs, applied), None):
        raise ExperimentError(f"This experiment tests nothing: {cause}.")
    if table.is_pair_alone and not shows_a_test(table, plan, outputs, applied):
        raise ExperimentError("The target is identical to its baseline. Add the other arms, to show that edits work.")


def shows_a_test(table: ScoreTable, plan: Plan, outputs: Mapping[Key, str], applied: AppliedEdit | None) -> bool:
    """For baselines and targets alone. If these look empty, only the other arms can say whether all are."""
    return not (_equals_baseline(table, outputs, "target") or any(_causes(table, plan, outputs, applied)))


def _causes(table: ScoreTable, plan: Plan, outputs: Mapping[Key, str], applied: AppliedEdit | None) -> Iterator[str]:
    if plan.images and outputs:
        yield from copies(outputs)
    unedited = [arm for arm in table.arms[1:] if _equals_baseline(table, outputs, arm)]
    if plan.intervention and plan.intervention.encodes and "target" in unedited and plan.output != "text":
        yield "the target is identical to its baseline, so its feature is never active on the test prompts"
    if _must_show(plan, applied, target_moved="target" not in unedited):
        yield from _missing_edits(table, plan, unedited, "byte for byte" if outputs else "in every measure")
    # An edit that is allowed to change nothing, and did not, has failed whatever the measures are like.
    if len(unedited) < len(table.arms) - 1:
        yield from _blind_measures(table, plan, _responsive(plan, applied))


def copies(images: Mapping[Key, str]) -> Iterator[str]:
    """Among images made elsewhere. A few may be alike by accident, as when a safety filter blacks them out."""
    pairs = list(dict.fromkeys(key[:2] for key in images))
    by_arm = {arm: [images[*pair, arm] for pair in pairs] for arm in dict.fromkeys(key[2] for key in images)}
    for arm, own in by_arm.items():
        if 2 * len(set(own)) <= len(own):
            yield f"{arm} has duplicate images, with only {len(set(own))} distinct among its {len(own)}"
    shared: Counter[tuple[str, str]] = Counter()
    first: dict[tuple[str, str], tuple[str, int]] = {}
    for pair in pairs:
        alike: dict[str, list[str]] = {}
        for arm in by_arm:
            alike.setdefault(images[*pair, arm], []).append(arm)
        shared.update(two for arms in alike.values() for two in combinations(arms, 2))
        both = images[*pair, "baseline"], images[*pair, "target"]
        if both[0] != both[1] and first.setdefault(both, pair) != pair:
            yield f"{name_of((*pair, 'target'))} and its baseline are duplicates of {name_of((*first[both], 'target'))}"
    for (one, other), count in shared.items():
        if 2 * count > len(pairs):
            yield f"{one} and {other} are identical images in {count} of {len(pairs)} pairs"


def _equals_baseline(table: ScoreTable, outputs: Mapping[Key, str], arm: str) -> bool:
    if outputs:
        return all(outputs[p, s, arm] == outputs[p, s, "baseline"] for p in table.prompts for s in table.seeds)
    return not any(_moves(table.change(column, arm)) for column in table.columns)


def _moves(changes: NDArray[np.float64]) -> bool:
    return bool(np.nan_to_num(changes).any())


def _must_show(plan: Plan, applied: AppliedEdit | None, *, target_moved: bool) -> bool:
    """Whether edits of this size cannot all have been too faint."""
    if not plan.intervention:
        return True
    if not plan.intervention.has_strength:
        return plan.output != "text"
    if applied:
        return abs(applied.magnitude or 0) > STRENGTH_THAT_SHOWS[plan.output] * applied.reference.median_norm
    if isinstance(plan.intervention.strength, float):
        return abs(plan.intervention.strength) > STRENGTH_THAT_SHOWS[plan.output]
    # A table alone does not say how strong its edits were.
    return target_moved and plan.output != "text"


def _missing_edits(table: ScoreTable, plan: Plan, unedited: list[str], how: str) -> Iterator[str]:
    if len(unedited) == len(table.arms) - 1:
        yield f"every arm is identical to its baseline, {how}, so the edit never reached the {plan.outputs_noun}"
    # A sample may hide any one direction. Pixels and logits hide none, though one head or neuron may be off.
    if plan.output == "text":
        return
    if table.random_arms and {*table.random_arms} <= {*unedited} and "target" not in unedited:
        yield f"every control is identical to its baseline, {how}, so the target has no rival"
    if not plan.intervention or plan.intervention.has_strength:
        for arm in unedited:
            # Of images made elsewhere, a dead feature cannot be told from a copied file.
            if arm != "target" or plan.images:
                yield f"{arm} is identical to its baseline, {how}, where it should have been edited"


def _responsive(plan: Plan, applied: AppliedEdit | None) -> set[str]:
    """The scorers that moved on the calibration prompts. A count of rare words may honestly be 0 in a whole test."""
    if not applied:
        return set()
    return {*applied.sensitivity, *(plan.first_scorer for point in applied.calibration if point.effect)}


def _blind_measures(table: ScoreTable, plan: Plan, responsive: set[str]) -> Iterator[str]:
    for scorer in plan.scorers:
        scores = np.unique(table.columns[scorer][~np.isnan(table.columns[scorer])])
        if len(scores) == 1 and scorer not in responsive:
            yield f"the scorer {scorer} is constant: it gives {scores[0]:g} to all {plan.outputs_noun}"
    for name, cells in table.unchanged.items():
        if np.ptp(cells) == 0 and not plan.rules.unchanged[name].sensitivity:
            yield f"the measure {name} is constant, so it could not be seen to change"
    if plan.rules.gates_subject:
        subject, limit = table.columns["subject"], plan.rules.limits["subject"]
        if not _moves(subject - subject[:, :, :1]):
            measurer = "gates.topic" if plan.output == "text" else f"The first scorer, {plan.first_scorer},"
            measurer = "gates.subject" if "gates.subject" in plan.sources else measurer
            yield (
                "subject is the same in every arm, so the gate on the subject cannot fail. "
                f"{measurer} must measure likeness to the prompt"
            )
        if np.abs(subject).max() <= -LEAST_SUBJECT and limit >= subject[:, :, 0].mean() - LEAST_SUBJECT:
            yield f"no cosine could fall by the {limit:g} points of rules.max_subject_drop, so that gate cannot fail"
    if "nll" in plan.rules.gate_columns and np.nanmin(nll := table.columns["nll"]) == np.nanmax(nll):
        yield "nll is constant, so the gate on fluency cannot fail"
    if "area_2" in plan.detectors:
        area, second = table.columns["area"], table.columns["area_2"]
        if np.array_equal(area, second, equal_nan=True) and len(np.unique(area)) > 1:
            yield "detector and detector_2 give identical boxes, so the second checks nothing"
