"""Weaknesses that follow from a run's own figures. None of them changes its verdict."""

from collections.abc import Iterator
from typing import NamedTuple

from refute.plan.schema import ControlKind
from refute.report.study import Study
from refute.report.text import fixed, number, sentence
from refute.verdict import Outcome

LARGE_AREA_RATIO = 1.25
# Lets a magnitude that was copied from elsewhere, rounded, count as the strength it stands for.
STRENGTH_TOLERANCE = 0.98


class Caveat(NamedTuple):
    title: str
    text: str


def caveats(study: Study) -> list[Caveat]:
    found = [*_controls(study), *_size(study), *_strength(study), *_scoring(study)] if study.is_scored else []
    return [*found, *_record(study)]


def _controls(study: Study) -> Iterator[Caveat]:
    if study.stopped_early:
        yield Caveat("Stopped early", "No control was made, so the target has no rank among them.")
        return
    for scorer, figures in study.scorers.items():
        if passing := figures["false_positives"]:
            yield Caveat(
                "A control passed",
                f"Under {scorer}, {', '.join(passing)} would pass against the other controls.",
            )
        best, intervals = study.best_control(scorer), figures["intervals"]
        if best and study.rank(scorer) == 1 and intervals["target"][0] <= intervals[best][1]:
            yield Caveat(
                "A slim lead",
                f"Under {scorer}, the target's {fixed(figures['effects']['target'])} leads {best}'s "
                f"{fixed(figures['effects'][best])}, but their intervals overlap.",
            )
    if study.plan.control_kind is ControlKind.ISOTROPIC:
        yield Caveat("Weaker controls", "They are random directions, which are easier to beat than real features.")


def _size(study: Study) -> Iterator[Caveat]:
    if not study.has_images:
        return
    if not study.plan.detector:
        if not all(study.value("zoom", scorer) is not None for scorer in study.plan.scorers):
            yield Caveat(
                "Size is not controlled", "Whole images were scored, so a mere close-up could raise the score."
            )
        return
    if dropped := study.value("coverage"):
        yield Caveat(
            "Dropped pairs",
            f"{number(dropped)} lack a detection. The {study.figures['pairs']:,} that remain may not be typical.",
        )
    if full := study.figures["full_frame_pairs"]:
        yield Caveat(
            "Boxes fill the frame",
            f"In {full:,} of {study.figures['pairs']:,} pairs a box covers nearly the whole image. "
            "There, cropping removes little and a zoom cannot show.",
        )
    ratio = study.figures["area_ratios"]["target"]
    if ratio and max(ratio, 1 / ratio) > LARGE_AREA_RATIO:
        yield Caveat(
            "Steering changes size", f"The box's area changes {fixed(ratio)}x. {_size_adjustments(study)}".strip()
        )
    if not study.has_strict_crops:
        yield from _leniencies(study)


def _size_adjustments(study: Study) -> str:
    adjusted = [
        f"from {fixed(own['raw_effect'])} to {fixed(effect)} under {scorer}"
        for scorer, own in study.scorers.items()
        if fixed(effect := own["effects"].get("target", own["raw_effect"])) != fixed(own["raw_effect"])
    ]
    if adjusted:
        return f"The effect leans on the fitted size term, which moves it {' and '.join(adjusted)}."
    plain = "Cropping takes that out: the effect is the plain mean change of the crops' scores."
    return plain if all("target" in own["effects"] for own in study.scorers.values()) else ""


def _leniencies(study: Study) -> Iterator[Caveat]:
    """What the published crop rules let through, and the strict ones do not."""
    for scorer, figures in study.scorers.items():
        effect, least = study.value("R1", scorer=scorer), study.threshold(scorer)
        if effect and least and (raw := figures["raw_effect"]) < least <= effect:
            yield Caveat(
                "The size term makes the effect",
                f"Under {scorer}, the crops' scores move by only {fixed(raw)}. "
                f"The adjustment for size lifts that to {fixed(effect)}, over the threshold of {fixed(least)}.",
            )
        if (matched := study.finding("R4", scorer=scorer)) and matched.outcome is Outcome.NOT_ESTIMABLE:
            yield Caveat("Not tested at unchanged size", f"{sentence(matched.sentence)} So that rule, R4, was waived.")


def _strength(study: Study) -> Iterator[Caveat]:
    if study.strength is not None and study.plan.calibration and study.plan.calibration.strengths:
        grid = study.plan.calibration.strengths
        if abs(study.strength) >= STRENGTH_TOLERANCE * max(map(abs, grid)):
            yield Caveat(
                "Strength at the top of its grid",
                f"The test used {number(study.strength)}, and calibration tried {', '.join(map(number, grid))}. "
                "A stronger push was not examined.",
            )
    drop, limit = study.figures["subject_drop"], study.plan.rules.max_subject_drop
    if not study.plan.rules.gates_subject and drop is not None and limit is not None and drop > limit:
        yield Caveat(
            "The subject degrades",
            f"Its score drops by {fixed(drop)}, over the plan's {number(limit)}. No rule of this study counts that.",
        )


def _scoring(study: Study) -> Iterator[Caveat]:
    if study.plan.images:
        yield Caveat(
            "Images from elsewhere",
            f"refute did not make them and cannot vouch for their arms. The plan says: {study.plan.images.origin}",
        )
    if own := study.plan.rules.own:
        yield Caveat("Rules of the plan's own", f"The author's code, sealed with the plan, decides {', '.join(own)}.")


def _record(study: Study) -> Iterator[Caveat]:
    evidence = study.receipt.evidence
    if evidence and evidence.controls_in and not evidence.pairs_scored_before_seal:
        yield Caveat(
            "A control before it was claimed",
            f"When the plan was sealed, {', '.join(evidence.controls_in)} had already made this feature's images for "
            f"{evidence.pairs_imaged_before_seal:,} test pairs, as a control's, and scored them.",
        )
    elif evidence and (evidence.pairs_imaged_before_seal or evidence.pairs_scored_before_seal):
        yield Caveat(
            "Sealed after data existed",
            f"When the plan was sealed, {evidence.pairs_imaged_before_seal:,} test pairs already had an edited output, "
            f"and {evidence.pairs_scored_before_seal:,} had scores.",
        )
    if study.is_rated and len(study.figures.get("raters", ())) == 1 and not study.figures["scripted"]:
        yield Caveat("One rater", "One person can show that an effect is visible, but not how many would agree.")
    for deviation in study.receipt.deviations:
        yield Caveat("A recorded deviation", deviation.what)
