"""The TopK SAEs of sdxl-unbox."""

from pathlib import Path

import torch
from pydantic import PositiveInt

from refute.base.errors import ModelError
from refute.models.featurizers.base import checked_tensors
from refute.models.featurizers.per_patch import Config, PerPatch, read_config, top_k
from refute.models.loading import tensors_in

SHAPES = {
    "encoder.weight": ("features", "width"),
    "decoder.weight": ("width", "features"),
    "pre_bias": ("width",),
    "latent_bias": ("features",),
    "stats_last_nonzero": ("features",),
}


class UnboxConfig(Config):
    n_dirs_local: PositiveInt
    d_model: PositiveInt
    k: PositiveInt
    # For training only.
    auxk: int | None = None
    dead_steps_threshold: float | None = None


def load(config_path: Path, checkpoint: Path, device: torch.device) -> PerPatch:
    config = read_config(config_path, UnboxConfig)
    if not isinstance(state := tensors_in(checkpoint).get("state_dict"), dict):
        raise ModelError(f"{checkpoint} is not of this kind of SAE: it lacks state_dict")
    tensors = checked_tensors(checkpoint, state, SHAPES, device, features=config.n_dirs_local, width=config.d_model)
    return PerPatch(
        encoder=tensors["encoder.weight"],
        directions=tensors["decoder.weight"].T,
        input_bias=tensors["pre_bias"],
        feature_bias=tensors["latent_bias"],
        output_bias=tensors["pre_bias"],
        activation=top_k(config.k),
    )
