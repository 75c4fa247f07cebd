"""A language model's outputs and its study's design, as a page shows them."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from refute.plan.text import TextPlan
from refute.report.study import Study
from refute.report.text import fixed, number, plain

SHOWN_CHARACTERS = 1_000
POSITIONS = {
    "all": "every token but the first",
    "prompt": "every token of the prompt but the first",
    "last": "the prompt's last token",
    "generated": "the prompt's last token and every new one",
}
ABLATIONS = {"mean": "its mean on the reference prompts", "zero": "zero", "resample": "its value on a reference prompt"}


class Sample(NamedTuple):
    arm: str
    text: str
    figures: str


def samples(study: Study) -> dict[str, list[Sample]]:
    """By prompt: the baseline, the target, the strongest rival and a planted fake."""
    plan, shown = study.plan, dict[str, list[Sample]]()
    assert isinstance(plan, TextPlan)
    for prompt, rows in study.selection.items():
        for row in rows:
            output, figures = json.loads(row.cells[plan.output]), f"score {fixed(row.number(plan.first_scorer))}"
            if plan.output == "logits":
                logits = zip(plan.answers_to(prompt), (output["positive"], output["negative"]), strict=True)
                figures += ": " + ", ".join(f"“{answer.strip()}” {fixed(logit)}" for answer, logit in logits)
                output = output["top"]
            text = output[:SHOWN_CHARACTERS] + "…" * (len(output) > SHOWN_CHARACTERS)
            shown.setdefault(prompt, []).append(Sample(row.cells["arm"], text, figures))
    return shown


def design(study: Study) -> Iterator[tuple[str, str]]:
    plan, applied = study.plan, study.steering
    assert isinstance(plan, TextPlan) and applied
    edit, model = plan.intervention, plan.model
    if plan.featurizer:
        part = f"{edit.named_features.capitalize()} of {plan.featurizer.label}"
    elif edit.contrast:
        part = (
            f"The mean difference of {len(edit.contrast.positive)} and {len(edit.contrast.negative)} contrast prompts"
        )
    elif edit.embedding:
        part = f"The embedding of “{edit.embedding}”"
    else:
        part = f"{'Heads' if edit.heads else 'Neurons'} {', '.join(applied.units['target'])}"
    how = (
        f"replaced by {ABLATIONS[edit.ablation]}"
        if edit.ablation
        else edit.action + (f" at magnitude {number(applied.magnitude)}" if edit.has_strength else "")
    )
    tokens = f"tokens {plain(edit.positions)}" if isinstance(edit.positions, list) else POSITIONS[edit.positions]
    place = "" if edit.heads else f"{edit.site} of "
    yield "Edit", f"{part}, in {place}{model.label}: {how}, at {tokens}"
    if model.new_tokens:
        sampling = f"temperature {model.temperature:g}, top-k {model.top_k or 'off'}, top-p {model.top_p:g}"
        yield "Sampling", f"{model.new_tokens} new tokens; {sampling}; the same random numbers in every arm"
    for name, spec in plan.scorers.items():
        positive, negative = plan.texts_of(name)
        gap = f"50 + 50 × (probability of “{positive}” − that of “{negative}”), under {spec.label}"  # noqa: RUF001
        meanings = {
            "logit_difference": "the logit of the positive answer, minus that of the negative",
            "custom": spec.code,
        }
        yield "Score", f"{name}: {meanings.get(spec.kind, gap)}"
