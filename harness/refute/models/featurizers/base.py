"""What a featurizer is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from refute.errors import ModelError


class Featurizer:
    """A set of directions. With `encode` it is an SAE, and with `decode` too, its FVU is reported."""

    # (feature, width), of any norm.
    directions: Tensor

    def encode(self, activations: Tensor) -> Tensor | None:
        """From one image's (patch, width) to (patch, feature), zero where a feature is not active."""
        return None

    def decode(self, features: Tensor) -> Tensor | None:
        return None


def check_tensors(path: Path, tensors: Mapping[str, Any], shapes: Mapping[str, tuple[str, ...]]) -> None:
    """Require exactly these tensors, finite, with every axis of one name of one size."""
    missing, unused = sorted(shapes.keys() - tensors.keys()), sorted(tensors.keys() - shapes.keys())
    if missing or unused:
        raise ModelError(f"{path} is not of this kind of SAE: it lacks {missing} and has unused {unused}")
    sizes: dict[str, int] = {}
    for name, axes in shapes.items():
        tensor = tensors[name]
        if not isinstance(tensor, Tensor) or tensor.ndim != len(axes):
            raise ModelError(f"{path}: {name} must be a tensor of shape ({', '.join(axes)})")
        for axis, size in zip(axes, tensor.shape, strict=True):
            if sizes.setdefault(axis, size) != size:
                raise ModelError(f"{path}: {name} has {axis} {size}, but another tensor has {sizes[axis]}")
        if not tensor.isfinite().all():
            raise ModelError(f"{path}: {name} is not finite")
