"""What can be found wrong with a plan without loading a model. A seal cannot be undone, so these come first."""

import inspect
from pathlib import Path

from refute.base import project, usercode
from refute.base.errors import ModelError, PlanError
from refute.models.library import Library
from refute.plan.base import BasePlan
from refute.plan.images import ImagePlan
from refute.plan.models import DetectorSpec, FeaturizerSpec, ScorerSpec
from refute.plan.schema import Plan
from refute.plan.text import TextPlan
from refute.plan.text_models import TextScorerSpec
from refute.receipts.store import Store
from refute.rules.judge import listed_checks
from refute.study import manifest

METHODS = {FeaturizerSpec: "encode", ScorerSpec: "similarity", TextScorerSpec: "score", DetectorSpec: "detect"}


def check_before_sealing(root: Path, plan: BasePlan) -> list[str]:
    """Raises at the first fault. Returns what could not be checked yet."""
    if not isinstance(plan, Plan):
        return []
    unchecked = []
    listed_checks(plan)
    for reference in plan.rules.own.values():
        _check_call(plan, reference, "table", "plan", "scorer", "arm")
    library = Library(Store.of(project.artifacts_folder(root)), root, None)
    for section, source in plan.sources.items():
        if source.code:
            own, method = _check_call(plan, source.code, "folder", "device"), METHODS[type(source)]
            if inspect.isclass(own) and not hasattr(own, method):
                raise PlanError(f"{section}.code: {source.code} has no method {method}. Add it.")
        if source.path and not source.package and not (root / Path(source.path).expanduser()).exists():
            unchecked.append(f"{section}: there is no folder {source.path} yet, so its hashes were not checked.")
        elif source.path:
            library.fetch(source)
    if isinstance(plan, TextPlan):
        unchecked += _check_language_models(plan, library)
    if isinstance(plan, ImagePlan) and plan.intervention and (mask := plan.intervention.mask.image):
        plan.intervention.mask.check_image(plan.files[mask])
    if plan.images:
        listed = manifest.read_manifest(root, plan)
        # A plan is best sealed before its images are made. Some without the others is a mistake.
        if any(entry.path.exists() for entry in listed.values()):
            manifest.require_files(listed)
        else:
            unchecked.append(f"None of the files in {plan.images.manifest} exists yet.")
        if not all(entry.sha256 for entry in listed.values()):
            unchecked.append("The seal covers the manifest and not the images. A sha256 column would cover both.")
    return unchecked


def _check_language_models(plan: TextPlan, library: Library) -> list[str]:
    """Against their configs and vocabularies, which are downloaded for it."""
    from refute.compute.preflight import check_configs, check_featurizer
    from refute.models.generators.prompting import Prompter

    try:
        folders = {section: library.fetch_small(source) for section, source in plan.sources.items()}
    except ModelError as cause:
        return [f"Sites, prompts and answers were not checked against the models: {cause}"]
    width = check_configs(plan, library)
    if plan.featurizer:
        check_featurizer(plan, library, width)
    if not plan.model.chat:
        return []
    return [f"Each prompt is given as {Prompter(plan.model, folders['model']).render('{prompt}')!r}."]


def _check_call(plan: Plan, reference: str, *arguments: str) -> object:
    own = usercode.load(reference, plan.files)
    try:
        inspect.signature(own).bind(*arguments)
    except (TypeError, ValueError) as cause:
        raise PlanError(f"{reference} must take ({', '.join(arguments)}): {cause}") from None
    return own
