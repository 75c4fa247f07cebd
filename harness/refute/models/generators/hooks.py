"""A block of a diffusion pipeline that is steered: the mask on it, and the hook that changes its output."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from refute.base.errors import ExperimentError, PlanError
from refute.base.masks import read_mask
from refute.models.edits import Edit
from refute.plan.intervention import Mask


@dataclass(frozen=True)
class Block:
    name: str
    width: int
    # (height, width), from 0 to 1. In a text encoder it is a single 1, which stands for every token.
    mask: Tensor
    # Whether each pass of the component is steered. None for all.
    passes: tuple[bool, ...] | None = None
    # The pipeline's attribute that holds the block.
    component: str = "unet"

    @property
    def reads_text(self) -> bool:
        return self.component.startswith("text_encoder")

    def steers(self, at_pass: int) -> bool:
        return self.passes is None or self.passes[at_pass]

    def to(self, device: torch.device) -> "Block":
        return replace(self, mask=self.mask.to(device))

    def module(self, component: Any) -> Any:
        if not self.reads_text:
            return component.get_submodule(self.name)
        # The path to an encoder's layers depends on its class and on the version of transformers.
        layers = next(module for module in component.modules() if isinstance(module, nn.ModuleList))
        return layers[int(self.name.rpartition(".")[2])]

    def masked(self, change: Tensor, dtype: torch.dtype) -> Tensor:
        return (change * self.mask.flatten()[:, None]).to(dtype)

    def edited(self, block_input: Tensor, output: Tensor, edit: Edit) -> Tensor:
        steered = output.clone()
        # Each pair has all its arms in turn. With guidance it comes twice, and both are steered.
        for before, arms in zip(block_input.split(len(edit)), steered.split(len(edit)), strict=True):
            change = self.masked(edit.change(as_tokens(arms), block_input=as_tokens(before)), output.dtype)
            arms.add_(as_grid(change) if arms.ndim == 4 else change)
        return steered


def mask_weights(mask: Mask, image: bytes | None, side: int) -> Tensor:
    weights = torch.ones(side, side)
    if mask.box:
        left, top, right, bottom = mask.box
        centres = (torch.arange(side, dtype=torch.float64) + 0.5) / side
        weights *= ((top <= centres) & (centres < bottom))[:, None] & ((left <= centres) & (centres < right))
    elif image is not None:
        grey = Image.fromarray(read_mask(image, str(mask.image)))
        weights *= torch.from_numpy(np.array(grey.convert("F").resize((side, side), Image.Resampling.BOX))) / 255
    if not weights.any():
        raise PlanError(f"intervention.mask covers no patch of the {side} x {side} grid. Enlarge it.")
    return weights


def as_grid(activations: Tensor) -> Tensor:
    """A view as (image, channel, height, width): a transformer block gives its patches in a row."""
    if activations.ndim == 4:
        return activations
    side = math.isqrt(activations.shape[1])
    return torch.unflatten(activations, 1, (side, side)).permute(0, 3, 1, 2)


def as_tokens(activations: Tensor) -> Tensor:
    """As (image, position, width)."""
    return activations.flatten(2).mT if activations.ndim == 4 else activations


@contextmanager
def hooked(pipeline: Any, site: Block, visit: Callable[[Tensor, Tensor, int], Tensor]) -> Iterator[None]:
    """Replace the block's output by `visit(input, output, pass)`. It must fire once in each pass of its component."""
    firings = passes = 0
    # The blocks of FLUX and SD3 return the text's stream, and then the image's.
    stream = -1 if site.component == "transformer" else 0

    def count_pass(*_: object) -> None:
        nonlocal passes
        passes += 1

    def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        nonlocal firings
        parts = list(output) if isinstance(output, tuple) else [output]
        parts[stream] = visit(args[0] if args else kwargs["hidden_states"], parts[stream], firings)
        firings += 1
        return tuple(parts) if isinstance(output, tuple) else parts[0]

    component = getattr(pipeline, site.component)
    # SDXL and SD3 read a hidden state that transformers records with a hook of its own, so this one must come first.
    with (
        component.register_forward_pre_hook(count_pass),
        site.module(component).register_forward_hook(hook, with_kwargs=True, prepend=True),
    ):
        yield
    if firings != (expected := max(passes, 1)):
        raise ExperimentError(f"the hook on {site.name} fired {firings} times, not {expected}: images were not steered")
