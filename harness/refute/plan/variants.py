"""The plans that stand behind a plan's added rules: a rival's edit, and another measure."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import ValidationError, model_validator

from refute.plan.added_rules import Rival, Unchanged
from refute.plan.schema import Plan
from refute.plan.text_design import COMPONENTS

ADDED = ("unchanged", "doses", "rivals")
# A rival that gives one field of a group takes none of that group from the plan.
EXCLUSIVE = (set(COMPONENTS), {"strength", "magnitude"})


def _validated[SomePlan: Plan](plan: SomePlan, stated: dict[str, Any]) -> SomePlan:
    stated["rules"] = {name: value for name, value in stated["rules"].items() if name not in ADDED}
    variant = type(plan).model_validate(stated)
    variant.files.update(plan.files)
    return variant


def with_rival_edit[SomePlan: Plan](plan: SomePlan, rival: Rival) -> SomePlan:
    stated, changes = plan.model_dump(exclude_unset=True), rival.intervention or {}
    dropped = {name for group in EXCLUSIVE if group & changes.keys() for name in group}
    if "edit" in changes:
        dropped |= {"factor", "ablation"} | (set() if changes["edit"] in ("add", "clamp") else EXCLUSIVE[1])
    edit = stated["intervention"] = {k: v for k, v in stated["intervention"].items() if k not in dropped} | changes
    stated["controls"] = {"count": 1}
    if not edit.keys() & {"feature", "features"}:
        stated.pop("featurizer", None)
    if not edit.keys() & EXCLUSIVE[1] and "calibration" in stated:
        stated["calibration"]["strengths"] = []
    return _validated(plan, stated)


def with_measure[SomePlan: Plan](plan: SomePlan, unchanged: Unchanged) -> SomePlan:
    """With that measure as its only one, and that measure's margin as the least that it must be able to see."""
    stated, name = plan.model_dump(exclude_unset=True), unchanged.scorer or plan.first_scorer
    scorer = {field: value for field, value in stated["scorers"][name].items() if field != "texts"}
    stated["measure"] = {"positive": unchanged.positive, "negative": unchanged.negative}
    if name != plan.first_scorer and plan.output == "image":
        stated.setdefault("gates", {"subject": stated["scorers"][plan.first_scorer]})
    stated["scorers"] = {name: scorer}
    stated["rules"] |= {
        "min_effect": {name: unchanged.margin},
        "min_effect_in_sd": {},
        "zoom_area": None,
        "zoom_left_to": None,
    }
    if unchanged.sensitivity and "calibration" in stated:
        stated["calibration"]["sensitivity"] = unchanged.sensitivity.model_dump()
    return _validated(plan, stated)


def variants[SomePlan: Plan](plan: SomePlan) -> Iterator[SomePlan]:
    """Each must pass every check that the plan itself does."""
    field = "rules"
    try:
        for name, rival in plan.rules.rivals.items():
            field = f"rules.rivals.{name}"
            if rival.intervention:
                yield with_rival_edit(plan, rival)
        for name, unchanged in plan.rules.unchanged.items():
            field = f"rules.unchanged.{name}"
            if unchanged.texts:
                yield with_measure(plan, unchanged)
    except ValidationError as cause:
        problem = cause.errors()[0]
        where = ".".join([field, *map(str, problem["loc"])])
        raise ValueError(f"{where}: {problem['msg'].removeprefix('Value error, ')}") from None


def _check_added_rules(plan: Plan) -> None:
    rules = plan.rules
    if plan.detector and (given := [name for name in ADDED if getattr(rules, name)]):
        raise ValueError(f"rules.{given[0]} is for whole outputs. Move it to the study of whole images.")
    if rules.unchanged and plan.output == "logits":
        raise ValueError("rules.unchanged needs images or sampled text, which can be measured in other ways")
    for name, rival in rules.rivals.items():
        if bool(rival.prompt or rival.intervention) == bool(plan.images):
            due = "nothing, as its images exist" if plan.images else "a prompt or an intervention"
            raise ValueError(f"rules.rivals.{name} takes {due}")
        own = plan.intervention.model_dump() if plan.intervention else {}
        if rival.intervention and all(own.get(field) == value for field, value in rival.intervention.items()):
            raise ValueError(f"rules.rivals.{name}.intervention changes nothing, so the target could not beat it")
    for name, unchanged in rules.unchanged.items():
        field, scorer = f"rules.unchanged.{name}", plan.scorers.get(unchanged.scorer or plan.first_scorer)
        if scorer is None:
            raise ValueError(f"{field}.scorer: choose from {', '.join(plan.scorers)}")
        if unchanged.texts and scorer.kind == "question":
            raise ValueError(f"{field}: a question measures only itself. Name another scorer.")
        if plan.images and (unchanged.prompts or unchanged.sensitivity):
            raise ValueError(f"{field}: prompts and sensitivity need a generator. Remove them.")
        if unchanged.texts and plan.calibration and rules.needs_sensitivity and not unchanged.sensitivity:
            raise ValueError(
                f"{field}.sensitivity is missing. A measure that cannot see its concept would never change. "
                'Give one such as { present = "{prompt} at night" }.'
            )
        if unchanged.sensitivity and not plan.calibration:
            raise ValueError(f"{field}.sensitivity needs [calibration], whose prompts it rewords")
    list(variants(plan))


class PlanWithVariants(Plan):
    """The base of the plans of images and of text."""

    def named_files(self) -> list[str]:
        edits = (variant.intervention for variant in variants(self) if variant.intervention)
        return list(dict.fromkeys([*super().named_files(), *(name for edit in edits for name in edit.named_files())]))

    @model_validator(mode="after")
    def _added_rules_can_be_tested(self) -> Self:
        _check_added_rules(self)
        return self
