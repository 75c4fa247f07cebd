"""Everything that can be checked before a large file is downloaded or a model is loaded, cheapest first."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from refute.base import usercode
from refute.base.errors import ExperimentError
from refute.models import hub
from refute.models.featurizers import load_featurizer
from refute.models.library import Library
from refute.models.loading import Loading
from refute.models.registry import implementation
from refute.plan.schema import Plan
from refute.receipts.evidence import Weights

# A photograph's PNG takes about this share of its raw size.
PNG_SHARE = 0.6
GIB = 2**30


def preflight(plan: Plan, library: Library) -> dict[str, Weights]:
    for source in plan.sources.values():
        if source.code:
            usercode.load(source.code, plan.files)
    _check_disk(plan, library)
    _check_texts(plan, library)
    if plan.model and plan.featurizer and plan.intervention:
        generator, folder = implementation(plan.model), library.fetch_small(plan.model)
        generator.check(plan, folder, rehearse=library.rehearse)
        width = generator.locate(plan.model, folder, plan.intervention, plan.files).width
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
    for section, texts in plan.judged_texts.items():
        spec = plan.sources[section]
        for limit in implementation(spec).text_limits(spec, library.fetch_small(spec), rehearse=library.rehearse):
            limit.check(texts, section)
