"""The pinned architectures at full size, on random weights, for the GPU benchmarks."""

import argparse
import shutil
import tempfile
from pathlib import Path

import tomlkit
import torch

from refute.models.library import Library
from refute.models.loading import Loading, quieten_libraries
from refute.plan.models import Source
from refute.plan.sealing import open_sealed, seal_plan
from refute.receipts.store import Store

ROOT = Path(__file__).parents[2]
STUDIES = ("main", "amendment_2", "amendment_3")
MAIN, AMENDMENT_2, AMENDMENT_3 = (open_sealed(ROOT, f"feature_7446/{study}").scored_plan for study in STUDIES)
ARMS = 3 + MAIN.controls.count
IMAGES = ARMS * len(MAIN.data.pairs())
# By the number of steps.
GUIDANCE = {1: 0.0, 4: 0.0, 20: 5.0}
CUDA = torch.device("cuda", 0)


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--models", type=Path, help="as --refute-models; only configs and vocabularies are read")
    return arguments


def project(folder: Path, steps: int, seeds: int) -> Path:
    """A copy of the claim, with this many steps and test seeds, and so with seals of its own."""
    for part in ("prereg/_shared", "prereg/feature_7446", "claims/feature_7446"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("*.seal.json", "*human*"))
    (folder / "pytest.ini").write_text(
        f"[pytest]\npythonpath = {ROOT}/harness {ROOT}/fixtures\naddopts = -p pytest_refute"
    )

    def change(name: str, section: str, **values: object) -> None:
        document = tomlkit.parse((path := folder / "prereg" / f"{name}.toml").read_text())
        document[section].update(values)
        path.write_text(tomlkit.dumps(document))

    change("_shared/sdxl_turbo", "model", steps=steps, guidance=GUIDANCE[steps])
    change("feature_7446/_images", "data", seeds=list(range(seeds)))
    parents: dict[str, str] = {}
    for study in STUDIES:
        if parents:
            change(f"feature_7446/{study}", "amendment", parents=parents)
        parents[study] = seal_plan(folder, f"feature_7446/{study}").seal.sha256
    return folder


def loading(source: Source, models: Path | None) -> Loading:
    quieten_libraries()
    with tempfile.TemporaryDirectory() as store:
        folder = Library(Store(Path(store)), ROOT, models, rehearse=True).fetch_small(source)
    return Loading(folder, CUDA, rehearse=True)


def random_deltas(count: int, width: int = 1280) -> torch.Tensor:
    """A baseline, then random directions at the plan's magnitude."""
    deltas = torch.randn(count, width, generator=torch.Generator().manual_seed(0))
    deltas *= MAIN.intervention.magnitude / deltas.norm(dim=1, keepdim=True)
    deltas[0] = 0
    return deltas.to(CUDA)
