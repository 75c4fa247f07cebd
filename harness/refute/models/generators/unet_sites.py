"""The block that is steered: its shape, the mask on it, and the hook that adds to its output."""

import math
import re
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
from refute.plan.design import Mask

SITE = re.compile(
    r"(?:(?P<side>down|up)_blocks\.(?P<level>\d+)|mid_block)"
    r"(?P<part>\.(?:resnets|downsamplers|upsamplers|attentions(?:\.\d+\.transformer_blocks)?)\.\d+)?"
)


@dataclass(frozen=True)
class UNetSite:
    name: str
    width: int
    # (height, width), from 0 to 1.
    mask: Tensor
    # Whether each pass of the UNet is steered. None for all.
    passes: tuple[bool, ...] | None = None

    def steers(self, unet_pass: int) -> bool:
        return self.passes is None or self.passes[unet_pass]

    def to(self, device: torch.device) -> "UNetSite":
        return replace(self, mask=self.mask.to(device))

    def masked(self, change: Tensor, dtype: torch.dtype) -> Tensor:
        """From an edit's change to (image, channel, height, width), stored channels-last."""
        return as_grid((change * self.mask.flatten()[:, None]).to(dtype))


def site_shape(unet: Any, site: str, latent_side: int) -> tuple[int, int]:
    """The width and the grid side of a block's output. `unet` needs no weights."""
    sites = [name for name, _ in unet.named_modules() if SITE.fullmatch(name)]
    match = SITE.fullmatch(site)
    if not match or site not in sites:
        examples = [name for name in sites if re.search(r"attentions\.\d+$", name)]
        raise PlanError(f"intervention.site: the UNet has no block {site}. Among its blocks: {', '.join(examples)}")
    widths = unet.config.block_out_channels
    deepest = len(widths) - 1
    level = int(match["level"] or 0)
    depth = level if match["side"] == "down" else deepest - level
    halvings = depth
    if match["side"] and level < deepest and (not match["part"] or "samplers" in match["part"]):
        halvings += 1 if match["side"] == "down" else -1
    return widths[depth], math.ceil(latent_side / 2**halvings)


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


@contextmanager
def hooked(unet: Any, site: str, visit: Callable[[Tensor, Tensor, int], Tensor]) -> Iterator[None]:
    """Replace the block's output by `visit(input, output, pass)`. It must fire once in each pass of the UNet."""
    firings = passes = 0

    def count_pass(*_: object) -> None:
        nonlocal passes
        passes += 1

    def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        nonlocal firings
        block_input = args[0] if args else kwargs["hidden_states"]
        result = visit(block_input, output[0] if isinstance(output, tuple) else output, firings)
        firings += 1
        return (result, *output[1:]) if isinstance(output, tuple) else result

    block = unet.get_submodule(site)
    with unet.register_forward_pre_hook(count_pass), block.register_forward_hook(hook, with_kwargs=True):
        yield
    check_firings(site, firings, max(passes, 1))


def check_firings(site: str, firings: int, expected: int) -> None:
    if firings != expected:
        raise ExperimentError(f"the hook on {site} fired {firings} times, not {expected}: images were not steered")
