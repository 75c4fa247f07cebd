"""What a generator is. Each family of models has one module here, and one line in the registry."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from refute.models.edits import Basis, Edit
from refute.models.featurizers.base import Featurizer

Pair = tuple[str, int]
# Takes a pair, then the input and the output of the site, each as (position, width).
Observer = Callable[[Pair, Tensor, Tensor], None]


class Generated(NamedTuple):
    """A row for each pair of the first arm, then for each pair of the next."""

    # Such as pixels, (row, height, width, 3) in uint8.
    outputs: Tensor
    # (row,): whether it was finite before rounding, which would hide a NaN.
    finite: Tensor


class Generator(Protocol):
    """A site is what `locate` gives: the place that is edited, in the family's own terms, with `width` and `to`."""

    spec: Any
    folder: Path
    device: torch.device
    dtype: torch.dtype

    @staticmethod
    def locate(spec: Any, folder: Path, intervention: Any, files: Mapping[str, bytes]) -> Any:
        """The site, from the config files alone."""

    @staticmethod
    def check(plan: Any, folder: Path, *, rehearse: bool) -> None:
        """Refuse a prompt that the model cannot take, before any weight is loaded."""

    def basis(self, site: Any, featurizer: Featurizer | None, reference: Sequence[Pair]) -> Basis: ...

    def describe(self, site: Any, pair: Pair) -> dict[str, Any]:
        """Further fields of the receipt's `Reference`."""

    def observe(self, pairs: Sequence[Pair], site: Any, see: Observer) -> None: ...

    def generate(self, pairs: Sequence[Pair], site: Any, edit: Edit) -> Generated: ...
