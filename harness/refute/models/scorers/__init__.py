"""What a scorer is. Each has a class in a module here, and one line in the registry."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from refute.models.texts import TextLimit


class Scorer(ABC):
    dtype = torch.float32

    @abstractmethod
    def score(self, outputs: Sequence[Any], texts: tuple[str, str], prompts: Sequence[str] | None) -> Tensor:
        """(output, column): how far each is towards the first text and from the second, then any further measure."""

    @classmethod  # noqa: B027
    def check(cls, plan: Any, name: str, folder: Path) -> None:
        """Refuse, from the config files alone, what the plan's scorer or gate of this name could not do."""

    @staticmethod
    def text_limits(spec: Any, folder: Path, *, rehearse: bool) -> list[TextLimit]:
        return []
