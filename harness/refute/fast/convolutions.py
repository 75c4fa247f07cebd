"""The residual block and the resamplers that the UNet and the VAE have in common, in channels-last.

Each can work on activations that are held times `scale`. A group norm undoes the factor, and a convolution
keeps it once its bias is scaled alike. So a power of two moves the range of float16 and changes nothing else.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from refute.fast import ops, require


class Convolution:
    """A convolution whose bias is left for the next pass over the data to add."""

    def __init__(self, stock: Any, dtype: torch.dtype, scale: float = 1) -> None:
        self.stride, self.padding = stock.stride, stock.padding
        stock.weight.data = ops.channels_last(stock.weight.data)
        self.weight = stock.weight.data.to(dtype)
        self.bias = self.weight.new_zeros(len(self.weight), dtype=torch.float32)
        if stock.bias is not None:
            self.bias += stock.bias.float() * scale

    def unbiased(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, self.weight, None, self.stride, self.padding)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.add_bias(self.unbiased(x), self.bias)

    def in_float32(self, x: Tensor) -> Tensor:
        """For a last layer, whose few channels are not worth a kernel."""
        return torch.add(self.unbiased(x), self.bias[:, None, None])


class Upsampler(Convolution):
    """Nearest-neighbour doubling and a 3 x 3 convolution, as one transposed convolution with 4/9 of the work."""

    def __init__(self, stock: Any, dtype: torch.dtype, scale: float = 1) -> None:
        require(stock.use_conv and stock.interpolate and stock.norm is None, "nearest-neighbour upsampling")
        super().__init__(stock.conv, dtype, scale)
        # Taps that fall on copies of one input pixel are summed.
        taps = torch.tensor([[0.0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]], device=self.weight.device)
        folded = torch.einsum("oiyx,ay,bx->ioab", stock.conv.weight.float(), taps, taps)
        self.weight = ops.channels_last(folded.to(dtype))

    def unbiased(self, x: Tensor) -> Tensor:
        return functional.conv_transpose2d(x, self.weight, None, stride=2, padding=1)


class Resnet:
    def __init__(self, stock: Any, dtype: torch.dtype, scale: float = 1) -> None:
        require(type(stock).__name__ == "ResnetBlock2D" and isinstance(stock.nonlinearity, nn.SiLU), "SiLU resnets")
        require(stock.time_embedding_norm in ("default", "group") and not stock.skip_time_act, "added time terms")
        require(stock.output_scale_factor == 1 and not (stock.up or stock.down), "plain resnets")
        self.stock, self.scale = stock, scale
        self.first, self.second = (Convolution(stock.conv1, dtype, scale), Convolution(stock.conv2, dtype, scale))
        self.shortcut = stock.conv_shortcut and Convolution(stock.conv_shortcut, dtype, scale)
        self.bias = self.second.bias + (self.shortcut.bias if self.shortcut else 0)

    def __call__(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        """`time` is the activated embedding, with a row for each group of images."""
        shift = self.first.bias if time is None else self.first.bias + self.stock.time_emb_proj(time)
        hidden = self.first.unbiased(ops.group_norm(x, self.stock.norm1, scale=self.scale, gain=self.scale))
        hidden = ops.group_norm(hidden, self.stock.norm2, shift=shift, scale=self.scale, gain=self.scale)
        hidden = self.second.unbiased(hidden)
        return ops.add_bias(hidden, self.bias, self.shortcut.unbiased(x) if self.shortcut else x)


def as_tokens(grid: Tensor) -> Tensor:
    """(image, patch, channel). For a channels-last grid this is a view."""
    return grid.permute(0, 2, 3, 1).flatten(1, 2)


def like_grid(tokens: Tensor, grid: Tensor) -> Tensor:
    return torch.unflatten(tokens, 1, grid.shape[2:]).permute(0, 3, 1, 2)
