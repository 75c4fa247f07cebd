"""What can be found wrong with a plan without a network or a model. A seal cannot be undone, so these come first."""

import inspect
import io
from pathlib import Path

from refute.base import project, usercode
from refute.base.errors import PlanError
from refute.base.pictures import open_picture
from refute.models.library import Library
from refute.plan.base import BasePlan
from refute.plan.schema import Plan
from refute.receipts.store import Store
from refute.rules.judge import listed_checks
from refute.study import manifest

METHODS = {"featurizer": "encode", "scorers": "similarity", "detector": "detect", "detector_2": "detect"}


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
            own, method = _check_call(plan, source.code, "folder", "device"), METHODS[section.partition(".")[0]]
            if inspect.isclass(own) and not hasattr(own, method):
                raise PlanError(f"{section}.code: {source.code} has no method {method}. Add it.")
        if source.path and not source.package and not (root / Path(source.path).expanduser()).exists():
            unchecked.append(f"{section}: there is no folder {source.path} yet, so its hashes were not checked.")
        elif source.path:
            library.fetch(source)
    if plan.intervention and (mask := plan.intervention.mask.image):
        picture = open_picture(io.BytesIO(plan.files[mask]), f"intervention.mask.image: {mask}", background="black")
        if not picture.convert("L").getbbox():
            raise PlanError(f"intervention.mask.image: {mask} is all black, so nothing would be steered")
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


def _check_call(plan: Plan, reference: str, *arguments: str) -> object:
    own = usercode.load(reference, plan.files)
    try:
        inspect.signature(own).bind(*arguments)
    except (TypeError, ValueError) as cause:
        raise PlanError(f"{reference} must take ({', '.join(arguments)}): {cause}") from None
    return own
