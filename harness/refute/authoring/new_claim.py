"""From a few choices to the files of a claim."""

import re
from dataclasses import dataclass
from pathlib import Path

from refute.authoring import pinning, writing
from refute.authoring.choices import TEXT_OPTIONS, Choices, Preset
from refute.authoring.image_claim import image_documents
from refute.authoring.linking import Links
from refute.authoring.text_claim import text_documents
from refute.authoring.writing import CLAIM, MODELS
from refute.base import project
from refute.base.errors import PlanError
from refute.models.library import Library
from refute.plan.reading import validate
from refute.plan.schema import Plan
from refute.receipts.store import Store

TITLES = {
    MODELS: "The models that this claim's studies share.",
    CLAIM: "What is claimed, and the outputs that every study of it uses.",
    "main.toml": "Does the score rise?",
    "crops.toml": "Does the score of a crop rise, with its size held fixed? A mere close-up fails here.",
}


@dataclass(frozen=True)
class NewClaim:
    files: list[Path]
    plans: dict[str, Plan]
    notes: list[str]
    # The field of the intervention that is left for `refute screen` to find.
    undecided: str | None


def write_claim(root: Path, choices: Choices) -> NewClaim:
    folder = root / "prereg" / choices.name
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", choices.name):
        raise PlanError(f"{choices.name!r} cannot name a claim. Use a letter, then letters, digits or _: feature_123.")
    for taken in (folder, root / "claims" / choices.name):
        if taken.exists() and any(taken.iterdir()):
            raise PlanError(f"{taken} exists, so nothing was written. Choose another name.")
    library, notes = Library(Store.of(project.artifacts_folder(root)), root, None), list[str]()
    links = Links(root, choices.name)
    if _is_text(choices, root):
        models, shared, studies = text_documents(choices, library, notes)
    else:
        models, shared, studies = image_documents(choices, library, links, notes)
    models = pinning.only_weights_pinned(links.models(models))
    if links:
        notes.append(
            f"The plans reach files outside the project through links in {pinning.relative(links.folder, root)}."
        )
    documents, plans = {MODELS: models, CLAIM: shared}, {}
    for name, own in pinning.only_weights_pinned(studies).items():
        plan = validate([(Path(choices.name), layer) for layer in (models, shared, {"format": 1} | own)], draft=True)
        assert isinstance(plan, Plan)
        plans[f"{choices.name}/{name}"] = plan
        documents[f"{name}.toml"] = {"format": 1, "inherits": [MODELS, CLAIM]} | own
    undecided, plan = None, next(iter(plans.values()))
    if plan.intervention and (missing := sorted(plan.intervention.model_fields_set - shared["intervention"].keys())):
        only_one = plan.featurizer and plan.featurizer.features == 1
        undecided, stand_in = None if only_one else missing[0], getattr(plan.intervention, missing[0])
        shared["intervention"] = {missing[0]: stand_in if only_one else writing.Example(stand_in)} | shared[
            "intervention"
        ]
    files = {folder / name: writing.plan_text(TITLES[name], one, plan.kind) for name, one in documents.items()}
    for study, plan in plans.items():
        files |= writing.module_files(root, study, plan)
    writing.create(files)
    links.create()
    return NewClaim([path for path, text in files.items() if text], plans, notes, undecided)


def _is_text(choices: Choices, root: Path) -> bool:
    if choices.preset:
        return choices.preset is Preset.GPT2
    if choices.given(*TEXT_OPTIONS) or re.fullmatch(r"heads|(residual|mlp)\.\d+", choices.site or ""):
        return True
    files = pinning.locate("--model", choices.model, root)[1] if choices.model and not choices.steps else []
    return "config.json" in files and "model_index.json" not in files
