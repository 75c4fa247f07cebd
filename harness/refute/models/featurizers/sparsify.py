"""The TopK SAEs of EleutherAI's sparsify, and of SAeUron, which is a fork of it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from refute.models.featurizers.base import checked_tensors
from refute.models.featurizers.per_patch import Config, PerPatch, read_config, standardised, top_k, unnormalised
from refute.models.loading import tensors_in

SHAPES = {
    "encoder.weight": ("features", "width"),
    "encoder.bias": ("features",),
    "W_dec": ("features", "width"),
    "b_dec": ("width",),
}


class SparsifyConfig(Config):
    d_in: PositiveInt
    k: PositiveInt
    num_latents: NonNegativeInt = 0
    expansion_factor: PositiveInt = 32
    input_unit_norm: bool = False
    activation: Literal["topk", "groupmax"] = "topk"
    # Switched on, these make something other than an autoencoder of one stream.
    transcode: Literal[False] = False
    skip_connection: Literal[False] = False
    signed: Literal[False] = False
    # For training only: SAeUron's own loader takes the top k of each patch, whatever these say.
    batch_topk: bool = False
    sample_topk: bool = False
    multi_topk: bool = False
    normalize_decoder: bool = True
    # The published checkpoints state these, switched off. SAeUron's code has nothing that reads them.
    cond_encoder: Literal[False] = False
    time_embedding_dim: Literal[0] = 0
    time_embedding_type: str = ""
    num_timesteps: int = 0


def load(config_path: Path, checkpoint: Path, device: torch.device) -> PerPatch:
    config = read_config(config_path, SparsifyConfig)
    features = config.num_latents or config.d_in * config.expansion_factor
    tensors = checked_tensors(checkpoint, tensors_in(checkpoint), SHAPES, device, features=features, width=config.d_in)
    featurizer = PerPatch(
        encoder=tensors["encoder.weight"],
        directions=tensors["W_dec"],
        input_bias=tensors["b_dec"],
        feature_bias=tensors["encoder.bias"],
        output_bias=tensors["b_dec"],
        activation=top_k(config.k) if config.activation == "topk" else _group_max(config.k),
        normalisation=standardised if config.input_unit_norm else unnormalised,
    )
    # sparsify names each folder after the module whose output the SAE read.
    if module := re.fullmatch(r"(?:\w+\.)*(?:layers|h)\.(\d+)(\..+)?", checkpoint.parent.name):
        featurizer.site = f"the output of {module[0]}" if module[2] else f"residual.{int(module[1])}"
    return featurizer


def _group_max(groups: int) -> Callable[[Tensor], Tensor]:
    def activation(values: Tensor) -> Tensor:
        grouped = values.relu().unflatten(-1, (groups, -1))
        best = grouped.max(-1, keepdim=True)
        return torch.zeros_like(grouped).scatter_(-1, best.indices, best.values).flatten(-2)

    return activation
