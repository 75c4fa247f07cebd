"""Everything that can be checked before a large file is downloaded or a model is loaded, cheapest first."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from refute.base import usercode
from refute.base.errors import ExperimentError
from refute.models import hub
from refute.models.detectors import DETECTORS
from refute.models.featurizers import load_featurizer
from refute.models.generators import unet as generator
from refute.models.library import Library
from refute.models.loading import Loading, quieten_libraries
from refute.models.scorers import SCORERS
from refute.models.sites import mask_weights
from refute.plan.schema import Plan
from refute.receipts.evidence import Weights

# A photograph's PNG takes about this share of its raw size.
PNG_SHARE = 0.6
GIB = 2**30


def preflight(plan: Plan, library: Library) -> dict[str, Weights]:
    quieten_libraries()
    for source in plan.sources.values():
        if source.code:
            usercode.load(source.code, plan.files)
    _check_disk(plan, library)
    _check_texts(plan, library)
    if plan.model and plan.featurizer and plan.intervention:
        mask = plan.intervention.mask
        width, side = generator.describe_site(plan.model, library.fetch_small(plan.model), plan.intervention.site)
        mask_weights(mask, plan.files.get(mask.image or ""), side)
        folder, _ = library.fetch(plan.featurizer)
        if not library.rehearse:
            load_featurizer(plan.featurizer, Loading(folder, torch.device("cpu"), code=plan.files), width)
    with ThreadPoolExecutor() as pool:
        fetched = pool.map(library.fetch, plan.sources.values())
        return {section: weights for section, (_, weights) in zip(plan.sources, fetched, strict=True)}


def _check_disk(plan: Plan, library: Library) -> None:
    needs = [(hub.cache_folder(), sum(map(library.bytes_to_download, plan.sources.values())), "HF_HOME")]
    # A resumed run needs less than its whole size, and a full disk loses no work, so only a first is checked.
    if plan.model and not (library.store.folder / "images").exists():
        images = len(plan.data.pairs()) * plan.arm_count
        needs.append((library.store.folder, int(images * plan.model.size**2 * 3 * PNG_SHARE), "--refute-artifacts"))
    promised: dict[int, int] = {}
    for folder, size, option in needs:
        existing = _nearest_existing(folder)
        total = promised[existing.stat().st_dev] = promised.get(existing.stat().st_dev, 0) + size
        if size and total > (free := shutil.disk_usage(existing).free):
            raise ExperimentError(
                f"the disk of {folder} has {free / GIB:.1f} GiB free, and this study needs {total / GIB:.1f} GiB. "
                f"Free some space, or point {option} at another disk."
            )


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


def _check_texts(plan: Plan, library: Library) -> None:
    rehearse = library.rehearse
    scored = [*plan.data.prompts, *(plan.calibration.prompts if plan.calibration else [])]
    if plan.model and plan.reference and plan.calibration:
        asking = plan.calibration.sensitivity
        asked = [text for prompt in plan.calibration.prompts for text in asking.prompts(prompt)] if asking else []
        for limit in generator.text_limits(library.fetch_small(plan.model), rehearse=rehearse):
            limit.check([*scored, *plan.reference.prompts, *asked], "model")
    for name, scorer in plan.scorers.items():
        texts = [plan.measure.positive, plan.measure.negative, *(scored if name == plan.first_scorer else [])]
        for limit in SCORERS[scorer.kind].text_limits(scorer, library.fetch_small(scorer), rehearse=rehearse):
            limit.check(texts, f"scorers.{name}")
    for detector in plan.detectors.values():
        for limit in DETECTORS[detector.kind].text_limits(library.fetch_small(detector), rehearse=rehearse):
            limit.check(detector.queries, "detector.queries")
