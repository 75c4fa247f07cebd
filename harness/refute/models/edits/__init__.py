"""What an edit is. Each has one module here, and is chosen in `compute.generation`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from refute.base.errors import ExperimentError
from refute.models.arms import BASELINE, Arm
from refute.models.featurizers.base import Featurizer

ALL = slice(None)


@dataclass(frozen=True)
class Basis:
    """What arms refer to at one site."""

    width: int
    device: torch.device
    featurizer: Featurizer | None
    # Unedited activations, as (position, width). With them, random directions share their covariance.
    reference: Tensor | None = None
    # Whether the model ignores the mean over the width, as one with LayerNorm does. It then counts in no norm.
    ignores_mean: bool = False
    # The columns that one head or neuron takes.
    unit_width: int = 1
    # What the featurizer encodes, as a plan's `reads` says.
    reads: str = "output"
    # (position, member), where the members of a set have masks of their own.
    member_masks: Tensor | None = None

    def encoded(self, block_input: Tensor | None, output: Tensor) -> Tensor:
        """What the featurizer takes."""
        if self.reads == "output_minus_input":
            assert block_input is not None
            return output - block_input
        return output - output.mean(-1, keepdim=True) if self.reads == "centred_output" else output

    def visible(self, vectors: Tensor) -> Tensor:
        return vectors - vectors.mean(-1, keepdim=True) if self.ignores_mean else vectors

    def columns(self, arm: Arm) -> Tensor:
        """1 in each column of the arm's units, else 0."""
        chosen = torch.zeros(self.width // self.unit_width, dtype=torch.float64)
        chosen[list(arm.units)] = 1
        return chosen.repeat_interleave(self.unit_width)

    def direction(self, arm: Arm) -> Tensor:
        """On the CPU, in float64, of any norm. The baseline's is zero."""
        if arm.feature is not None and self.featurizer:
            given = self.featurizer.directions[arm.feature].cpu().double()
        elif arm.random is not None:
            given = self._random(np.random.default_rng(arm.random))
        else:
            return self.columns(arm)
        direction = self.visible(given)
        if not 1e-6 * given.norm() < direction.norm() < torch.inf:
            name = "a random control" if arm.random else f"feature {arm.feature}"
            raise ExperimentError(f"{name} has no direction: its norm is {direction.norm()}")
        return direction

    def _random(self, rng: np.random.Generator) -> Tensor:
        if self.reference is None:
            return torch.from_numpy(rng.standard_normal(self.width))
        # Normal weights on the centred activations give exactly their covariance, with nothing to factorise.
        weights = torch.from_numpy(rng.standard_normal(len(self.reference)))
        return ((weights - weights.mean()).to(self.reference) @ self.reference).cpu().double()


class Edit(ABC):
    """What a batch of arms does to a site. The generator decides at which positions and steps it applies."""

    @classmethod
    @abstractmethod
    def of(cls, arms: Sequence[Arm], basis: Basis, intervention: Any) -> Self: ...

    @staticmethod
    def effect(arm: Arm) -> Arm:
        """Equal for arms that do the same, which are then made once."""
        return arm._replace(name=BASELINE.name)

    def touches(self, columns: slice) -> bool:
        """False only if no arm changes any of these."""
        return True

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def change(
        self, stream: Tensor, columns: slice = ALL, draws: Tensor | None = None, block_input: Tensor | None = None
    ) -> Tensor:
        """What to add to (arm, position, width), in float32. It may have one position, which stands for all.

        A site that spans layers passes each one's `columns` in turn. `draws` is uniform, one for each position.
        """
