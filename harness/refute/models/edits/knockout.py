"""Replace heads, neurons or the part along a direction: by zero, by its mean, or by its value on another prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from refute.models.arms import Arm
from refute.models.edits import ALL, Basis, Edit
from refute.plan.text_design import TextIntervention


@dataclass(frozen=True)
class Knockout(Edit):
    # Both (arm, width). An arm has columns or a unit direction, and the baseline has neither.
    columns: Tensor
    directions: Tensor
    # (replacement, width). With several, one is drawn for each position, the same in every arm.
    replacements: Tensor
    # (arm, 1, 1)
    doses: Tensor
    # (width,), on the CPU: whether any arm changes the column.
    touched: Tensor

    @classmethod
    def of(cls, arms: Sequence[Arm], basis: Basis, intervention: TextIntervention) -> Self:
        assert basis.reference is not None
        mean = basis.reference.mean(0, keepdim=True)
        replacements = {"zero": 0 * mean, "mean": mean, "resample": basis.reference}[str(intervention.ablation)]
        columns = torch.stack([basis.columns(arm) for arm in arms])
        directions = normalize(torch.stack([basis.direction(arm._replace(units=())) for arm in arms]))
        doses, touched = mean.new_tensor([[[arm.dose]] for arm in arms]), columns.any(0) | directions.any(0)
        return cls(columns.to(mean), directions.to(mean), replacements, doses, touched)

    def touches(self, columns: slice) -> bool:
        return bool(self.touched[columns].any())

    def __len__(self) -> int:
        return len(self.columns)

    def change(
        self, stream: Tensor, columns: slice = ALL, draws: Tensor | None = None, block_input: Tensor | None = None
    ) -> Tensor:
        assert draws is not None
        drawn = (draws * len(self.replacements)).long().clamp(max=len(self.replacements) - 1)
        gap, along = self.replacements[drawn, columns] - stream.float(), self.directions[:, None, columns]
        return self.doses * (gap * self.columns[:, None, columns] + (gap @ along.mT) * along)
