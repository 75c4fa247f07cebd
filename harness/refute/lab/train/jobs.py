"""The independent training jobs, each named for the folder that it writes."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load, save_file

from refute.lab.train import detectors, generator, scorers
from refute.lab.train.fitting import Trainer

JOBS: dict[str, Callable[[Trainer, Path], None]] = {
    "generator": generator.train,
    "clip": scorers.train_clip,
    "siglip": scorers.train_siglip,
    "owl": detectors.train_owlv2,
    "owl_2": detectors.train_owlvit,
}


def run_job(name: str, out: Path, seed: int, device: str, effort: float) -> None:
    torch.manual_seed(seed * len(JOBS) + list(JOBS).index(name))
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    folder = out / name
    folder.mkdir(parents=True, exist_ok=True)
    JOBS[name](Trainer(name, torch.device(device), effort), folder)
    # Halved only after saving, so that the configs still tell the stock loaders to compute in fp32.
    for file in folder.rglob("*.safetensors"):
        halved = {key: tensor.half() for key, tensor in load(file.read_bytes()).items()}
        save_file(halved, file, metadata={"format": "pt"})
