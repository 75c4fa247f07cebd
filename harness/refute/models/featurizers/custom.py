"""Any other SAE, through the user's own class."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from refute.base import usercode
from refute.base.errors import ModelError
from refute.models.featurizers.base import Featurizer
from refute.models.loading import Loading, reading


class CustomFeaturizer(Featurizer):
    """The user's `Class(folder, device)`, with `directions`, `encode` and, if it can, `decode`."""

    def __init__(self, code: str, loading: Loading) -> None:
        self.code, self.device = code, loading.device
        with reading(Path(code)):
            self.own = usercode.load(code, loading.code)(loading.folder, loading.device)
            if not (hasattr(self.own, "directions") and hasattr(self.own, "encode")):
                raise ModelError(f"{code} needs `directions`, as (features, width), and `encode(activations)`")
            self.directions = self._checked(self.own.directions, "directions", None)

    def encode(self, activations: Tensor) -> Tensor:
        # A copy, as the same activations are then compared with their reconstruction.
        features = self.own.encode(activations.clone())
        return self._checked(features, "the result of encode", (len(activations), len(self.directions)))

    def decode(self, features: Tensor) -> Tensor | None:
        if not hasattr(self.own, "decode"):
            return None
        shape = (len(features), self.directions.shape[1])
        return self._checked(self.own.decode(features), "the result of decode", shape)

    def _checked(self, value: Any, name: str, shape: tuple[int, int] | None) -> Tensor:
        if not hasattr(value, "shape"):
            raise ModelError(f"{self.code}: {name} is a {type(value).__name__}, not a tensor or an array")
        tensor = torch.as_tensor(value).detach().to(self.device, torch.float32)
        if tensor.ndim != 2 or (shape and tensor.shape != shape):
            raise ModelError(f"{self.code}: {name} has shape {tuple(tensor.shape)}, not {shape or '(features, width)'}")
        if not tensor.isfinite().all():
            raise ModelError(f"{self.code}: {name} is not finite")
        return tensor
