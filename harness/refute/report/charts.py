"""What each chart of a study shows."""

from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean

from refute.plan.schema import is_control, is_fake
from refute.report.plotting import Axis, Bars, Chart, linear_axis, ratio_axis
from refute.report.rows import PLOTTED_PAIRS
from refute.report.study import Study
from refute.report.text import fixed, number

BAR_ROWS = 30
SCORER_PAIRS = 3
CROWDED_ARMS = 40


def charts(study: Study) -> Iterator[Chart]:
    estimable = [scorer for scorer, figures in study.scorers.items() if figures["effects"] and not study.stopped_early]
    yield from (_among_controls(study, scorer) for scorer in estimable)
    if study.rows.changes:
        yield from (_against_size(study, scorer) for scorer in study.scorers if study.plan.detector)
        for names, correlation in islice(study.figures["scorer_correlations"].items(), SCORER_PAIRS):
            yield _agreement(study, names.split("~"), correlation)
    if study.steering and study.steering.calibration:
        yield _calibration(study)


def breakdowns(study: Study) -> Iterator[Bars]:
    caption = "The target's mean change in score" + (", before size is controlled" if study.plan.detector else "")
    reaches = [study.threshold(scorer) or 0 for scorer in study.scorers]
    for part in ("prompt", "seed"):
        columns = [figures[f"per_{part}"] for figures in study.scorers.values()]
        measured = [label for label, effect in columns[0].items() if effect is not None]
        rows = [(label, [column[label] for column in columns]) for label in measured]
        unmeasured = len(columns[0]) - len(measured)
        note = f" Left out for want of a usable pair: {unmeasured:,}." if unmeasured else ""
        if part == "prompt" or len(rows) > BAR_ROWS:
            rows.sort(key=lambda row: -row[1][0])
        omitted = max(len(rows) - BAR_ROWS, 0)
        del rows[BAR_ROWS // 2 : BAR_ROWS // 2 + omitted]
        yield Bars(
            f"Effect per {part}", f"{caption}.{note}", part.capitalize(), list(study.scorers), rows, reaches, omitted
        )
    if coverage := study.figures.get("coverage_per_prompt"):
        yield _coverage(coverage)


def _coverage(by_prompt: dict[str, dict[str, float]]) -> Bars:
    rows = [
        (prompt, [found[arms] for arms in ("baseline", "target", "steered")]) for prompt, found in by_prompt.items()
    ]
    gaps = sorted((row for row in rows if min(row[1]) < 1), key=lambda row: sum(row[1]))
    caption = "The share of images with a detection, lowest first."
    if len(gaps) > BAR_ROWS:
        caption += f" {len(gaps) - BAR_ROWS:,} more prompts have a gap."
    shown = gaps[:BAR_ROWS]
    if whole := len(rows) - len(gaps):
        shown.append((f"{'Each of the other' if gaps else 'Each of the'} {whole:,} prompts", [1, 1, 1]))
    return Bars(
        "Coverage per prompt", caption, "Prompt", ["baseline", "target", "all steered"], shown, [1] * 3, are_shares=True
    )


def _among_controls(study: Study, scorer: str) -> Chart:
    effects, intervals = study.scorers[scorer]["effects"], study.scorers[scorer]["intervals"]
    arms, least = study.ranked_arms(scorer), study.threshold(scorer)
    caption = f"Lines are {study.level} intervals over prompts, where wider than the dot."
    if best := study.best_control(scorer):
        caption += f" The best control is {best}, at {fixed(effects[best])}."
    if unknown := study.plan.arm_count - 1 - len(arms):
        caption += f" Arms that are not estimable are left out: {unknown}."
    margin = max(0.7, len(arms) / 30)
    chart = Chart(
        f"The target among its controls: {scorer}",
        caption,
        Axis("Each edit, from the largest effect to the smallest", -margin, len(arms) - 1 + margin, {}),
        linear_axis(
            f"{study.effect_name.capitalize()}, in {study.unit(scorer)}",
            [*effects.values(), *(end for ends in intervals.values() for end in ends), least or 0],
        ),
    )
    controls = "control" if len(arms) <= CROWDED_ARMS else "control small"
    for style, label, members in [
        (controls, "controls", set(filter(is_control, effects))),
        ("planted", "planted fake", set(filter(is_fake, effects))),
        *[("added", "doses and rivals", set(study.plan.added_arms))] * bool(study.plan.added_arms),
        ("target", "target", {"target"}),
    ]:
        placed = [(at, arm) for at, arm in enumerate(arms) if arm in members]
        chart.lines(style, ([(at, end) for end in intervals[arm]] for at, arm in placed))
        chart.dots(style, ((at, effects[arm]) for at, arm in placed), label)
    if least:
        chart.level("limit", least, "threshold")
    return chart


def _sample_note(study: Study) -> str:
    pairs = len(study.plan.data.prompts) * len(study.plan.data.seeds)
    return f" Drawn for {PLOTTED_PAIRS} evenly spaced pairs of {pairs:,}." if pairs > PLOTTED_PAIRS else ""


def _against_size(study: Study, scorer: str) -> Chart:
    points = [(change["area"], change[scorer]) for change in study.rows.changes]
    effect, slope = study.scorers[scorer]["effects"].get("target"), study.scorers[scorer]["slope"]
    x = ratio_axis("Box area, target over baseline (log scale)", (size for size, _ in points))
    caption, fit = "Size could not be controlled.", []
    if effect is not None and slope is not None:
        mean_size, mean_score = map(fmean, zip(*points, strict=True))
        fit = [(size, mean_score + slope * (size - mean_size)) for size in (x.low, x.high)]
        caption = (
            f"The line has the slope fitted over all arms, {fixed(slope)}. The effect, {fixed(effect)}, is its "
            f"height at unchanged size{' or the raw mean change, whichever is less' * study.has_strict_crops}."
        )
    y = linear_axis("Change in score", (score for _, score in [*points, *fit]))
    chart = Chart(f"Score against size: {scorer}", caption + _sample_note(study), x, y)
    chart.dots("target small", points, "one pair")
    chart.lines("fit", [fit] if fit else [], "fit")
    return chart


def _agreement(study: Study, scorers: Sequence[str], correlation: float | None) -> Chart:
    first, second = scorers
    points = [(change[first], change[second]) for change in study.rows.changes]
    caption = (
        "One does not vary." if correlation is None else f"Pearson's r is {fixed(correlation)} over the target's pairs."
    )
    chart = Chart(
        f"Agreement of {first} and {second}",
        caption + _sample_note(study),
        linear_axis(f"Change in score: {first}", (x for x, _ in points)),
        linear_axis(f"Change in score: {second}", (y for _, y in points)),
    )
    chart.dots("target small", points, "one pair")
    return chart


def _choice_of_strength(study: Study, picked: float) -> str:
    if study.plan.intervention and study.plan.intervention.strength == "calibrated":
        return f"Calibration picked {picked:g}, and the test used it."
    return (
        f"The sealed plan fixes the strength, at {number(study.strength)}, so this curve decided nothing. "
        f"Left to choose, calibration would have picked {picked:g}."
    )


def _calibration(study: Study) -> Chart:
    assert study.steering
    points = sorted(study.steering.calibration, key=lambda point: point.strength)
    effects = [(point.strength, point.effect) for point in points]
    drops = [(point.strength, point.subject_drop) for point in points if study.plan.output != "logits"]
    limits = [] if study.plan.rules.max_subject_drop is None else [study.plan.rules.max_subject_drop]
    used = [] if study.strength is None else [study.strength]
    caption = f"On the calibration prompts, under {study.plan.first_scorer}."
    if (picked := study.steering.calibrated_strength) is not None:
        caption += f" {_choice_of_strength(study, picked)}"
    chart = Chart(
        "Calibration",
        caption,
        linear_axis("Strength, in median norms", [*(x for x, _ in effects), *used]),
        linear_axis("Score points", [*(y for _, y in effects + drops), *limits]),
    )
    for strength in used:
        chart.upright("used", strength, "strength used")
    for limit in limits:
        chart.level("limit control", limit, "limit on drop")
    for style, label, curve in [("control", "subject drop", drops), ("target", "effect", effects)]:
        chart.lines(style, [curve] if curve else [])
        chart.dots(style, curve, label)
    return chart
