"""Rules that a plan may add: nothing else changes, more gives more, and the edit beats a rival.

Each rests on t bounds over prompts, as a prompt's pairs are not independent. All must hold, so no bound needs widening
for their number.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from refute.plan.schema import Plan
from refute.rules.base import Role, Rule
from refute.rules.table import Floats, ScoreTable
from refute.rules.zoom import ZOOM
from refute.stats import jackknife
from refute.stats.ties import above, at_least
from refute.verdict import Finding


def added_rules(plan: Plan) -> Iterator[Rule]:
    rules = plan.rules
    if rules.zoom_decides:
        yield ZOOM
    for name, column in plan.unchanged_columns.items():
        question = f"Does “{name}” stay as it was?"
        failure = f"“{name}” changes too, by {{value}}, where {{threshold}} is allowed"
        yield Rule(column, Role.NEEDED_TO_PASS, partial(unchanged, name), question, failure, per_scorer=False)
    if rules.doses:
        yield Rule("dose", Role.CLAIM, dose, "Does more give more?", "a stronger edit does not reliably do more")
    for name in rules.rivals:
        question, failure = f"Does it beat the rival “{name}”?", f"it does not reliably beat the rival “{name}”"
        yield Rule(f"beats_{name}", Role.CLAIM, partial(beats, name), question, failure)


def _bounds(changes: Floats, plan: Plan) -> tuple[float, float, float]:
    """The mean of (prompt, seed), with its lower and its upper bound."""
    weights = jackknife.weights(len(changes))
    means = weights @ changes.mean(1) / weights.sum(1)
    low, high = jackknife.interval(means, 1 - plan.rules.confidence)
    return float(means[0]), float(low), float(high)


def unchanged(name: str, table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    """Two one-sided tests (Schuirmann, 1987). Noise that hides a change does not show that there is none."""
    cells, margin = table.unchanged[name], plan.rules.unchanged[name].margin
    mean, low, high = _bounds(cells[:, :, 1] - cells[:, :, 0], plan)
    sentence = f"{name} changes by {mean:+.2f} ({low:.2f} to {high:.2f}); must stay within {margin:g} of 0"
    within, beyond = at_least(margin, max(high, -low)), above(max(low, -high), margin)
    if not (within or beyond):
        return Finding.not_estimable(f"{sentence}, and these prompts cannot tell")
    return Finding.of(within, mean, margin, sentence)


def dose(table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    shares = {"baseline": 0, **plan.rules.dose_arms, arm: 1}
    steps = [table.values(scorer, more) - table.values(scorer, less) for less, more in pairwise(shares)]
    least = min(_bounds(step, plan)[1] for step in steps)
    curve = ", ".join(f"{table.change(scorer, one).mean():.2f} at {share:g}" for one, share in [*shares.items()][1:])
    return Finding.of(above(least, 0), least, 0, f"effect {curve}; each step adds at least {least:.2f}; needs above 0")


def beats(name: str, table: ScoreTable, plan: Plan, scorer: str, arm: str) -> Finding:
    theirs, least = table.change(scorer, f"rival_{name}"), plan.rules.rivals[name].min_lead
    lead, low, high = _bounds(table.change(scorer, arm) - theirs, plan)
    sentence = (
        f"leads the rival's {theirs.mean():.2f} by {lead:.2f} ({low:.2f} to {high:.2f}); must lie above {least:g}"
    )
    return Finding.of(above(low, least), low, least, sentence)


def measured(plan: Plan) -> str:
    """What a verdict is about, so that none is read as saying more."""
    measure = plan.measure
    parts = [f"{measure.positive!r} against {measure.negative!r}" if measure else "the gap between two answers"]
    parts[0] += f", under {', '.join(plan.scorers)}"
    costs = {"subject": "likeness to the prompt", "repeats": "repetition", "nll": "fluency"}
    parts += [costs[column] for column in plan.rules.limits if plan.rules.gates_subject]
    parts += [f"no change in {', '.join(plan.rules.unchanged)}"] * bool(plan.rules.unchanged)
    return f"Measured: {'; '.join(parts)}. No other change was tested."
