"""What an edit is. Each has one module here, and one line in `compute.generation.EDITS`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from refute.base.errors import ExperimentError
from refute.models.arms import BASELINE, Arm
from refute.models.featurizers.base import Featurizer


@dataclass(frozen=True)
class Basis:
    """What arms refer to at one site."""

    width: int
    device: torch.device
    featurizer: Featurizer | None

    def direction(self, arm: Arm) -> Tensor:
        """On the CPU, in float64, of any norm. The baseline's is zero."""
        if arm.feature is not None and self.featurizer:
            direction = self.featurizer.directions[arm.feature].cpu().double()
        elif arm.random is not None:
            direction = torch.from_numpy(np.random.default_rng(arm.random).standard_normal(self.width))
        else:
            return torch.zeros(self.width, dtype=torch.float64)
        if not 0 < direction.norm() < torch.inf:
            raise ExperimentError(f"feature {arm.feature} has no direction: its norm is {direction.norm()}")
        return direction


class Edit(ABC):
    """What a batch of arms does to a site. The generator decides at which positions and steps it applies."""

    @classmethod
    @abstractmethod
    def of(cls, arms: Sequence[Arm], basis: Basis) -> Self: ...

    @staticmethod
    def effect(arm: Arm) -> Arm:
        """Equal for arms that do the same, which are then made once."""
        return arm._replace(name=BASELINE.name)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def change(self, stream: Tensor) -> Tensor:
        """What to add to (arm, position, width), in float32. It may have one position, which stands for all."""
