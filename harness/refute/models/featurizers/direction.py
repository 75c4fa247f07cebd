"""Plain directions, with no encoder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refute.base.errors import ModelError
from refute.models.featurizers.base import Featurizer
from refute.models.loading import reading, tensors_in


def arrays_in(path: Path) -> dict[str, Any]:
    if path.suffix not in (".npy", ".npz"):
        return tensors_in(path)
    with reading(path):
        # Mapping the file refuses a header that promises more than the file holds.
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        arrays = {path.stem: loaded} if isinstance(loaded, np.ndarray) else loaded
        return {name: torch.tensor(array.astype(np.float32, casting="same_kind")) for name, array in arrays.items()}


class Directions(Featurizer):
    """One array in a file of numpy, torch or safetensors: (width,) for one direction, or (feature, width)."""

    def __init__(self, path: Path, device: torch.device) -> None:
        contents = arrays_in(path)
        # A vector that was made for adding to activations keeps their axes, with length 1.
        tensors = [one.squeeze() if one.ndim > 2 else one for one in contents.values() if isinstance(one, Tensor)]
        if [tensor.ndim for tensor in tensors] not in ([1], [2]) or tensors[0].is_complex():
            shapes = {
                name: tuple(x.shape) if isinstance(x, Tensor) else type(x).__name__ for name, x in contents.items()
            }
            raise ModelError(
                f"{path} holds {shapes}. Save one array, of shape (width,) or (features, width). "
                'An SAE in this form needs a class of your own, with kind = "custom".'
            )
        self.directions = torch.atleast_2d(tensors[0]).detach().to(device, torch.float32)
        norms = self.directions.norm(dim=1)
        if unusable := (~norms.isfinite() | (norms == 0)).nonzero().flatten().tolist():
            raise ModelError(f"{path}: direction {unusable[0]} is zero or not finite")
