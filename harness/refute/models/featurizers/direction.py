"""Plain directions, with no encoder."""

from pathlib import Path

import numpy as np
import torch

from refute.base.errors import ModelError
from refute.models.featurizers.base import Featurizer
from refute.models.loading import reading, tensors_in


class Directions(Featurizer):
    """One array in a .safetensors or .npy file: (width,) for one direction, or (feature, width)."""

    def __init__(self, path: Path, device: torch.device) -> None:
        if path.suffix == ".npy":
            with reading(path):
                # Mapping the file refuses a pickle, and a header that promises more than the file holds.
                array = np.lib.format.open_memmap(path, "r")
                tensors = {path.stem: torch.from_numpy(np.array(array.astype(np.float32, casting="same_kind")))}
        else:
            tensors = tensors_in(path)
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        if [len(shape) for shape in shapes.values()] not in ([1], [2]):
            raise ModelError(f"{path} holds {shapes}. Save one array, of shape (width,) or (features, width).")
        self.directions = torch.atleast_2d(*tensors.values()).to(device, torch.float32)
        norms = self.directions.norm(dim=1)
        if unusable := (~norms.isfinite() | (norms == 0)).nonzero().flatten().tolist():
            raise ModelError(f"{path}: direction {unusable[0]} is zero or not finite")
