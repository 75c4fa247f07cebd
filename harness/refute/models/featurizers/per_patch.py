"""SAEs that encode each patch by itself. The families differ only in how their files say so."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor

from refute.base import limits
from refute.base.errors import ModelError
from refute.base.files import decode, read_bytes
from refute.models.featurizers.base import Featurizer

# From (patch, width) to what is subtracted from each patch, and what the rest is divided by.
Normalisation = Callable[[Tensor], tuple[Tensor | float, Tensor | float]]
OWN_CLASS = 'To use it all the same, load it in a class of your own, with kind = "custom".'
# Both families that standardise add this to the SD.
EPSILON = 1e-5


def unnormalised(_: Tensor) -> tuple[float, float]:
    return 0.0, 1.0


def standardised(activations: Tensor) -> tuple[Tensor, Tensor]:
    return activations.mean(-1, keepdim=True), activations.std(-1, keepdim=True) + EPSILON


def top_k(k: int) -> Callable[[Tensor], Tensor]:
    def activation(values: Tensor) -> Tensor:
        largest = values.topk(min(k, values.shape[-1]), sorted=False)
        return torch.zeros_like(values).scatter_(-1, largest.indices, largest.values.relu())

    return activation


@dataclass(eq=False)
class PerPatch(Featurizer):
    # Both (feature, width).
    encoder: Tensor
    directions: Tensor
    input_bias: Tensor | float
    feature_bias: Tensor
    output_bias: Tensor
    activation: Callable[[Tensor], Tensor]
    normalisation: Normalisation = unnormalised
    _shift: Tensor | float = 0.0
    _scale: Tensor | float = 1.0

    def encode(self, activations: Tensor) -> Tensor:
        self._shift, self._scale = self.normalisation(activations)
        centred = (activations - self._shift) / self._scale - self.input_bias
        return self.activation(centred @ self.encoder.T + self.feature_bias)

    def activations(self, stream: Tensor) -> Tensor:
        features = self.encode(stream)
        return features * self._scale

    def decode(self, features: Tensor) -> Tensor:
        return (features @ self.directions + self.output_bias) * self._scale + self._shift


class Config(BaseModel):
    """An option that is not declared could change the features, so it is refused."""

    model_config = ConfigDict(extra="forbid", strict=True)


def read_config[Settings: Config](path: Path, family: type[Settings]) -> Settings:
    try:
        return family.model_validate_json(decode(read_bytes(path, limits.PLAN_BYTES, ModelError), path, ModelError))
    except ValidationError as cause:
        error = cause.errors()[0]
        field = ".".join(map(str, error["loc"]))
        if error["type"] == "missing":
            raise ModelError(f"{path} lacks {field}. Is featurizer.kind right?") from None
        problem = "refute does not know this option" if error["type"] == "extra_forbidden" else error["msg"]
        setting = f"{field} is {error['input']!r}: " if field else ""
        raise ModelError(f"{path}: {setting}{problem}. {OWN_CLASS}") from None
