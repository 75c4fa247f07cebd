"""Claim of each measured lab feature that it opens the mouth, and compare the verdicts with the pixel reader.

    python harness/benchmarks/lab_validation.py MEASURED.npz [--plot docs/images/lab-validation.png]

Exits 1 if the strict crop rules pass over 1% of the features that have no true effect.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from lab_validation_measure import MASKS, Arrays, load, stated_plan
from matplotlib.figure import Figure

from refute.plan.schema import FIXED_ARMS, Plan
from refute.power.display import COLOURS, rate_with_interval
from refute.power.sizes import FALSE_PASS_RATE
from refute.rules.judge import judge
from refute.rules.table import Floats, ScoreTable, control_arm
from refute.study.controls import matched_controls
from refute.verdict import Outcome, Verdict

# In the reader's units: 0 is shut and 1 is wide open. Fixed before any verdict was seen.
NO_EFFECT, CLEAR_EFFECT = 0.02, 0.2
MOST_UNREADABLE = 0.2
TRUTHS = ("No effect", "Small effect", "Clear effect", "Face unreadable")
# Each with the lab's study, the study whose rules replace its own, and the number of controls.
DESIGNS = {
    "Whole images, published": ("main", "feature_7446/main", 20),
    "Whole images, strict": ("main", None, 20),
    "Crops, published": ("crops", "feature_7446/amendment_3", 20),
    "Crops, strict": ("crops", None, 20),
    "Crops, strict, 99 controls": ("crops", None, 99),
}


@dataclass(frozen=True)
class Result:
    mask: str
    feature: int
    truth: str
    opening: float
    area_ratio: float
    fake_opening: float
    verdicts: dict[str, Verdict]
    # The designs in which only the other rules, and the luck of the draw, stood between it and a PASS.
    large_enough: set[str]


def design(claim: str, study: str, rules_of: str | None, controls: int) -> Plan:
    plan = stated_plan(f"{claim}/{study}")
    changes = {"rules": stated_plan(rules_of).rules, "detector_2": None} if rules_of else {}
    # The draw is from the 100 measured features nearest in density, or from as many as there are controls.
    drawn = plan.controls.model_copy(update={"count": controls, "candidates_per_control": max(1, 100 // controls)})
    return plan.model_copy(update=changes | {"controls": drawn})


def gathered(measured: Arrays, mask: str) -> tuple[Arrays, dict[int, int], list[int]]:
    """Columns with one baseline first, where each steered arm is in them, and the measured features' densities."""
    chunks = [name.removesuffix("steered") for name in sorted(measured) if name.startswith(mask) and "steered" in name]
    columns = {}
    for name, first in measured.items():
        if name.startswith(chunks[0]) and first.ndim == 3:
            column = name.removeprefix(chunks[0])
            parts = [first[:, :, :1], *(measured[chunk + column][:, :, 1:] for chunk in chunks)]
            columns[column] = np.concatenate(parts, axis=2, dtype=float)
    steered = np.concatenate([measured[f"{chunk}steered"] for chunk in chunks]).tolist()
    places = {arm: 1 + at for at, arm in enumerate(steered)}
    return columns, places, [count * (at in places) for at, count in enumerate(measured[f"{chunks[0]}active"])]


def results(measured: Arrays, mask: str) -> Iterator[Result]:
    columns, places, active = gathered(measured, mask)
    fakes = [arm for arm in places if arm < 0]
    plans = {name: design(MASKS[mask], *parts) for name, parts in DESIGNS.items()}
    for feature in (arm for arm in places if arm >= 0):
        verdicts, large_enough, fake = {}, set(), fakes[feature % len(fakes)]
        for name, plan in plans.items():
            # Each study has its own draw of controls and its own fake, so that one unlucky draw cannot sway all.
            controls = matched_controls(active, feature, plan.controls.model_copy(update={"seed": feature}))
            at = [0, *(places[arm] for arm in [feature, fake, *controls])]
            cells = {column: values[:, :, at] for column, values in columns.items()}
            if not plan.detectors:
                cells = {plan.first_scorer: cells["whole"], "subject": cells["subject"]}
            arms = (*FIXED_ARMS, *map(control_arm, controls))
            table = ScoreTable(tuple(plan.data.prompts), tuple(plan.data.seeds), arms, cells)
            judgement = judge(table, plan)
            verdicts[name] = judgement.verdict
            if all(one.outcome is Outcome.PASS for one in judgement.findings if one.rule in ("P1", "R1")):
                large_enough.add(name)
        opening, fake_opening = (true_change(columns["true_mouth"], places[arm]) for arm in (feature, fake))
        ratio = np.exp(2 * true_change(np.log(columns["true_size"]), places[feature]))
        truth = TRUTHS[-1 if np.isnan(opening) else (opening > NO_EFFECT) + (opening >= CLEAR_EFFECT)]
        yield Result(mask, feature, truth, opening, ratio, fake_opening, verdicts, large_enough)


def true_change(readings: Floats, place: int) -> float:
    change = readings[:, :, place] - readings[:, :, 0]
    return np.nan if np.isnan(change).mean() > MOST_UNREADABLE else float(np.nanmean(change))


def draw(found: list[Result], path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    shown = ["Whole images, published", "Crops, published", "Crops, strict"]
    for axes, name in zip(figure.subplots(1, 3, sharex=True, sharey=True), shown, strict=True):
        for verdict in (Verdict.FAIL, Verdict.INVALID, Verdict.INCONCLUSIVE, Verdict.PASS):
            points = np.reshape(
                [(one.area_ratio, one.opening) for one in found if one.verdicts[name] is verdict], (-1, 2)
            )
            axes.scatter(*points.T, s=22 if verdict is Verdict.PASS else 7, color=COLOURS[verdict], label=verdict)
        axes.axhline(NO_EFFECT, color="black", linewidth=0.6, linestyle=":")
        axes.set(title=name, xlabel="True area ratio")
        axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("True change in mouth opening", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measured", type=Path)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    measured = load(options.measured)
    found = [result for mask in MASKS for result in results(measured, mask)]
    print(f"{len(found)} studies of {len({one.feature for one in found})} features\n")
    print("| The truth | Rules | Studies | PASS | FAIL | INCONCLUSIVE | INVALID | Meet P1 or R1 |\n" + "|---" * 8 + "|")
    for truth in TRUTHS:
        for name in DESIGNS:
            if counts := Counter(one.verdicts[name] for one in found if one.truth == truth):
                passed = f"{counts[Verdict.PASS]}, {rate_with_interval(counts[Verdict.PASS], counts.total())}"
                others = " | ".join(str(counts[verdict]) for verdict in list(COLOURS)[1:])
                large = sum(name in one.large_enough for one in found if one.truth == truth)
                print(f"| {truth} | {name} | {counts.total()} | {passed} | {others} | {large} |")
    if fakes := [one.fake_opening for one in found if Verdict.INVALID in one.verdicts.values()]:
        print(f"\nWhere a study is INVALID, its fake truly opens the mouth by {min(fakes):.3f} to {max(fakes):.3f}.")
    print("\nStudies with a PASS or a clear effect:")
    for one in sorted(found, key=lambda one: one.opening):
        if Verdict.PASS in one.verdicts.values() or one.truth == TRUTHS[2]:
            truth = f"opening {one.opening:+.3f}, area {one.area_ratio:.2f}x"
            print(f"  {one.feature:>4} {one.mask:<8} {truth}: {', '.join(one.verdicts.values())}")
    if options.plot:
        draw(found, options.plot)
    false = [one.verdicts["Crops, strict"] is Verdict.PASS for one in found if one.truth == TRUTHS[0]]
    return int(np.mean(false) > FALSE_PASS_RATE)


if __name__ == "__main__":
    sys.exit(main())
