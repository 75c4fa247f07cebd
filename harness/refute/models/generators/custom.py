"""The user's own pipeline, whose edit is a set of tensors that can be scaled, such as a LoRA's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from refute.base import usercode
from refute.base.errors import ModelError
from refute.models.arms import Arm
from refute.models.edits import Basis, Edit
from refute.models.featurizers.base import Featurizer
from refute.models.generators import Generated, Observer, Pair
from refute.models.loading import Loading, reading
from refute.plan.images import UPDATE
from refute.plan.models import GeneratorSpec

# With fewer, a scrambled update could well be the claimed one again.
LEAST_ROWS = 16
# Mean grey levels by which two runs of the same call may differ. Some GPU kernels do not repeat exactly.
REPEAT_TOLERANCE = 0.5


class _Update:
    """The one site. Its width is known only once the class is built."""

    name, width = UPDATE, 0

    def to(self, device: torch.device) -> Self:
        return self


@dataclass(frozen=True, kw_only=True)
class _Scrambles(Basis):
    tensors: Sequence[Tensor]

    def direction(self, arm: Arm) -> Tensor:
        """Shuffling a tensor's rows and flipping their signs keeps its norm, and a LoRA's singular values."""
        parts = [tensor.reshape(len(tensor), -1) for tensor in self.tensors]
        if arm.random is not None:
            rng = np.random.default_rng(arm.random)
            parts = [
                part[rng.permutation(len(part)).tolist()] * torch.from_numpy(rng.choice([-1, 1], (len(part), 1)))
                for part in parts
            ]
        whole = torch.cat([part.flatten() for part in parts]).double()
        return 0 * whole if arm.random is None and arm.feature is None else whole


class CustomGenerator:
    """The user's `Class(folder, device, model)`, with `update` and `generate(prompt, seed, update)`."""

    def __init__(self, spec: GeneratorSpec, loading: Loading) -> None:
        self.spec, self.folder, self.device = spec, loading.folder, loading.device
        self.dtype: torch.dtype = getattr(torch, spec.precision)
        with reading(Path(str(spec.code))):
            self.own = usercode.load(str(spec.code), loading.code)(loading.folder, loading.device, spec)
        update = getattr(self.own, UPDATE, None)
        if not (isinstance(update, Mapping) and all(isinstance(one, Tensor) and one.ndim for one in update.values())):
            raise ModelError(f"{spec.code} needs `update`: a dict of tensors, such as a LoRA's up matrices")
        if (rows := sum(map(len, update.values()))) < LEAST_ROWS:
            raise ModelError(
                f"{spec.code}: controls shuffle the rows of `update`, which has {rows} and needs {LEAST_ROWS}. "
                "Give the tensors themselves and not their scale, each with its output's axis first."
            )
        self.update = {name: one.detach().to("cpu", torch.float32, copy=True) for name, one in update.items()}
        self.flat = torch.cat([one.flatten() for one in self.update.values()])
        if not 0 < self.flat.norm() < torch.inf:
            raise ModelError(f"{spec.code}: `update` is zero or not finite")

    @staticmethod
    def locate(spec: GeneratorSpec, folder: Path, intervention: object, files: Mapping[str, bytes]) -> _Update:
        return _Update()

    @staticmethod
    def check(plan: object, folder: Path, *, rehearse: bool) -> None:
        """Only the class knows which prompts it can take."""

    def basis(self, site: _Update, featurizer: Featurizer | None, reference: Sequence[Pair]) -> Basis:
        # Each arm holds a whole update, so they wait on the CPU.
        return _Scrambles(len(self.flat), torch.device("cpu"), None, tensors=list(self.update.values()))

    def describe(self, site: _Update, pair: Pair) -> dict[str, Any]:
        return {}

    def observe(self, pairs: Sequence[Pair], site: _Update, see: Observer) -> None:
        """The update stands for the site's one position, so that a strength is a multiple of it: a LoRA's scale."""
        before, _, after = (self._image(pairs[0], scale * self.flat).float() for scale in (0, 1, 0))
        if (gap := (before - after).abs().mean()) > REPEAT_TOLERANCE:
            raise ModelError(
                f"{self.spec.code}: two baselines of one prompt and seed differ by {gap:.1f} grey levels, so arms "
                "would not be paired. Draw all noise from the seed, and let each update replace the one before."
            )
        see(pairs[0], self.flat[None], self.flat[None])

    def generate(self, pairs: Sequence[Pair], site: _Update, edit: Edit) -> Generated:
        updates = edit.change(torch.zeros(1).expand(len(edit), 1, len(self.flat)))[:, 0]
        images = torch.stack([self._image(pair, update) for update in updates for pair in pairs])
        # Diffusers turns a NaN into black, and so does its safety checker an image that it rejects.
        return Generated(images, images.flatten(1).any(1))

    def _image(self, pair: Pair, flat: Tensor) -> Tensor:
        parts = zip(self.update.items(), flat.split([one.numel() for one in self.update.values()]), strict=True)
        update = {name: part.view_as(like).to(self.device, copy=True) for (name, like), part in parts}
        image = self.own.generate(*pair, update)
        if (found := image.size if isinstance(image, Image) else type(image).__name__) != (self.spec.size,) * 2:
            raise ModelError(
                f"{self.spec.code}: generate gave {found}. "
                f"Return one Pillow image, {self.spec.size} pixels square as model.size says."
            )
        return torch.from_numpy(np.array(image.convert("RGB")))
