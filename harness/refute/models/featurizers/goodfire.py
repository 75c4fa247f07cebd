"""Goodfire's BatchTopK SAE."""

import math
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from refute.models.featurizers.base import Featurizer, checked_tensors
from refute.models.loading import tensors_in

SHAPES = {
    "encoder.weight": ("features", "width"),
    "encoder.bias": ("features",),
    "decoder.weight": ("width", "features"),
    "decoder.bias": ("width",),
}


class BatchTopK(nn.Module, Featurizer):
    def __init__(self, width: int, features: int, k: int) -> None:
        super().__init__()
        self.k = k
        self.encoder = nn.Linear(width, features)
        self.decoder = nn.Linear(features, width)
        self.requires_grad_(False)

    @classmethod
    def load(cls, path: Path, k: int, device: torch.device | None = None) -> Self:
        tensors = checked_tensors(path, tensors_in(path), SHAPES, device or torch.device("cpu"))
        width, features = tensors["decoder.weight"].shape
        with torch.device("meta"):
            sae = cls(width, features, k)
        sae.load_state_dict(tensors, assign=True)
        return sae

    @property
    def directions(self) -> Tensor:  # type: ignore[override]
        return self.decoder.weight.T

    def encode(self, activations: Tensor) -> Tensor:
        """Keep the k x patches largest values of each image. Ties go to the earlier patch, then feature.

        Leading axes are images. They never compete, or an image's features would depend on its batch.
        """
        values = torch.relu(self.encoder(activations))
        flat = values.flatten(-2)
        keep = min(self.k * values.shape[-2], math.prod(values.shape[-2:]))
        cutoff = flat.topk(keep, sorted=False).values.amin(-1, keepdim=True)
        above, tied = flat > cutoff, flat == cutoff
        kept = above | (tied & (tied.cumsum(-1) <= keep - above.sum(-1, keepdim=True)))
        return (flat * kept).view_as(values)

    def decode(self, features: Tensor) -> Tensor:
        reconstruction: Tensor = self.decoder(features)
        return reconstruction

    def forward(self, activations: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encode(activations)
        return self.decode(features), features
