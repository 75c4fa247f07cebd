"""The pinned architectures at full size, on random weights, for the GPU benchmarks."""

import argparse
import tempfile
from pathlib import Path

import torch

from refute.models.library import Library
from refute.models.loading import Loading, quieten_libraries
from refute.plan.models import Source
from refute.plan.sealing import open_sealed
from refute.receipts.store import Store

ROOT = Path(__file__).parents[2]
MAIN, AMENDMENT_2, AMENDMENT_3 = (
    open_sealed(ROOT, f"feature_7446/{study}").scored_plan for study in ("main", "amendment_2", "amendment_3")
)
ARMS = 3 + MAIN.controls.count
IMAGES = ARMS * len(MAIN.data.pairs())
CUDA = torch.device("cuda", 0)


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--models", type=Path, help="as --refute-models; only configs and vocabularies are read")
    return arguments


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
