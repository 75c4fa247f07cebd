"""A plan's published figures, each beside what this run measured."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from refute.plan.schema import Plan
from refute.report.study import Study
from refute.report.text import plain, words
from refute.rules.table import control_arm
from refute.verdict import Outcome

LABELS = {"fvu": "FVU", "l0": "L0", "median_norm": "median norm", "strength": "strength that calibration picks"}


class Comparison(NamedTuple):
    figure: str
    published: str
    measured: str


def comparisons(study: Study) -> list[Comparison]:
    measured = {**study.figures, "verdict": study.receipt.verdict.value}
    if study.receipt.figures.get("scripted"):
        # A script's answers are no counterpart to a person's.
        measured = {}
    if study.is_scored:
        measured |= _scored(study) | _steering(study)
    return [
        row
        for key, value in study.sealed.plan.published.items()
        for row in _compare(LABELS.get(key, words(key)), value, measured.get(key))
    ]


def caution(study: Study) -> str:
    """Why a right replication may miss the published figures, where a reason is known."""
    plan = study.sealed.plan
    detector = plan.detector if isinstance(plan, Plan) else None
    if not (detector and detector.kind == "grounding_dino" and "Honesty.tools" in (plan.replication or "")):
        return ""
    return (
        "A right replication may miss these figures. The newest transformers on the published study's date, 5.21, had "
        "a fault in Grounding DINO that 5.23 mends, and the authors' version is not known. This is no evidence "
        "against their verdict."
    )


def _compare(label: str, published: Any, measured: Any) -> Iterator[Comparison]:
    if isinstance(published, dict):
        ours = {_key(key): value for key, value in measured.items()} if isinstance(measured, dict) else {}
        for key, value in published.items():
            yield from _compare(f"{label}: {key}", value, ours.get(_key(key)))
    else:
        # Rounding a published figure would misquote it.
        quoted = (
            f"{published:.15g}".replace("-", "\N{MINUS SIGN}") if isinstance(published, float) else plain(published)
        )
        yield Comparison(label, quoted, "not measured" if measured is None else plain(measured))


def _key(key: str | float) -> str | float:
    """A strength is the same key however it is written."""
    try:
        return float(key)
    except ValueError:
        return key


def _scored(study: Study) -> dict[str, Any]:
    scorers, figures = study.scorers, study.figures
    measured = {
        "effect": {name: own["effects"].get("target") for name, own in scorers.items()},
        "interval": {name: own["intervals"].get("target") for name, own in scorers.items()},
        "rank": {name: study.rank(name) for name in scorers},
        "failed_rule": list(dict.fromkeys(one.rule for one in study.receipt.findings if one.outcome is Outcome.FAIL)),
        "best_random_effect": {name: own["effects"].get(study.best_control(name)) for name, own in scorers.items()},
        "matched_effect": {name: study.value("R4", scorer=name) for name in scorers},
        "slope": {name: own.get("slope") for name, own in scorers.items()},
        "per_prompt": scorers[study.plan.first_scorer]["per_prompt"],
        "scorer_correlation": next(iter(figures["scorer_correlations"].values()), None),
        "dropped_pairs": study.value("coverage"),
        "area_ratio": figures.get("area_ratios", {}).get("target"),
    }
    if study.plan.output == "logits" and (gap := abs((own := scorers[study.plan.first_scorer])["baseline_mean"])):
        measured |= {"unedited_gap_in_logits": gap, "share_of_gap_lost": own["effects"]["target"] / gap}
    for feature in study.plan.controls.named:
        measured[f"effect_of_feature_{feature}"] = {
            name: own["effects"].get(control_arm(feature)) for name, own in scorers.items()
        }
    for name, refit in figures.get("exploratory", {}).items():
        measured[f"exploratory_effect_{name}"] = refit["effects_as_ruled"]
    return measured


def _steering(study: Study) -> dict[str, Any]:
    if not (steering := study.steering):
        return {}
    return {
        "magnitude": steering.magnitude,
        "strength": steering.calibrated_strength,
        "median_norm": steering.reference.median_norm,
        "fvu": steering.reference.fvu,
        "l0": steering.reference.l0,
        "calibration_effects": {point.strength: point.effect for point in steering.calibration},
    }
