"""Add a direction, at a fixed norm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from refute.models.arms import BASELINE, Arm
from refute.models.edits import ALL, Basis, Edit


@dataclass(frozen=True)
class Addition(Edit):
    # (arm, width)
    deltas: Tensor

    @classmethod
    def of(cls, arms: Sequence[Arm], basis: Basis, intervention: object) -> Self:
        directions = ((arm.magnitude, basis.direction(arm)) for arm in arms)
        deltas = torch.stack([size * along / along.norm() if size else 0 * along for size, along in directions])
        return cls(deltas.float().to(basis.device))

    @staticmethod
    def effect(arm: Arm) -> Arm:
        """So an arm of no strength is its baseline, bit for bit."""
        return Edit.effect(arm) if arm.magnitude else BASELINE

    def __len__(self) -> int:
        return len(self.deltas)

    def change(self, stream: Tensor, columns: slice = ALL, draws: Tensor | None = None) -> Tensor:
        return self.deltas[:, None, columns]
