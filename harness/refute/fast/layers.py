"""Linear layers and the pre-norm transformer block that CLIP, SigLIP, OWL and Swin have in common."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from refute.fast import ops, require

QUICK_GELU = 1.702
ACTIVATIONS = ("gelu", "gelu_pytorch_tanh", "quick_gelu", "relu")


def working_dtype(device: torch.device) -> torch.dtype:
    return torch.float16 if device.type == "cuda" else torch.float32


def upload(values: Any, device: torch.device) -> Tensor:
    """Copy from the host without waiting for the device to finish its queue."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@dataclass(frozen=True)
class Dense:
    weight: Tensor
    bias: Tensor | None

    @classmethod
    def of(cls, dtype: torch.dtype, *layers: Any) -> Self:
        """One product in place of several on the same input. A 1 x 1 convolution counts as a linear layer."""
        weight = layers[0].weight.flatten(1)
        if len(layers) > 1:
            weight = torch.cat([layer.weight for layer in layers])
            # The stock layers become views of it, so that their weights are held once.
            for layer, rows in zip(layers, weight.split([len(layer.weight) for layer in layers]), strict=True):
                layer.weight.data = rows
        bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers]).to(dtype)
        return cls(weight.to(dtype), bias)

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class FeedForward:
    def __init__(self, dtype: torch.dtype, first: Any, activation: str, second: Any) -> None:
        require(activation in ACTIVATIONS, f"one of the activations {ACTIVATIONS}")
        self.activation = activation
        if activation == "quick_gelu":
            # It is SiLU(1.702 x) / 1.702, and both factors fold into the weights.
            first = SimpleNamespace(weight=first.weight.float() * QUICK_GELU, bias=first.bias.float() * QUICK_GELU)
            second = SimpleNamespace(weight=second.weight.float() / QUICK_GELU, bias=second.bias)
        self.first, self.second = Dense.of(dtype, first), Dense.of(dtype, second)

    def __call__(self, x: Tensor) -> Tensor:
        first, is_tanh = self.first, self.activation == "gelu_pytorch_tanh"
        if x.is_cuda and first.bias is not None and (is_tanh or self.activation == "relu"):
            # cuBLAS applies these two as it writes the product. Its GELU is the tanh form.
            hidden = torch._addmm_activation(first.bias, x.flatten(0, -2), first.weight.T, use_gelu=is_tanh)
            return self.second(hidden).view_as(x)
        if self.activation == "quick_gelu":
            return self.second(functional.silu(first(x), inplace=True))
        if self.activation == "relu":
            return self.second(first(x).relu_())
        return self.second(functional.gelu(first(x), approximate="tanh" if is_tanh else "none"))


@dataclass(frozen=True)
class Block:
    norm_1: Any
    qkv: Dense
    attend: Callable[[Tensor], Tensor]
    out: Dense
    norm_2: Any
    feed_forward: FeedForward


def run_blocks(blocks: Sequence[Block], tokens: Tensor) -> Tensor:
    """The residual stream stays in float32, and each addition to it is made inside the next norm."""
    stream = tokens.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    delta = None
    for block in blocks:
        dtype = block.qkv.weight.dtype
        delta = block.out(block.attend(block.qkv(ops.layer_norm(stream, block.norm_1, dtype, delta, keep=True))))
        delta = block.feed_forward(ops.layer_norm(stream, block.norm_2, dtype, delta, keep=True))
    return stream if delta is None else stream.add_(delta)


def embed_patches(dense: Dense, patch: int, pixels: Tensor) -> Tensor:
    """A convolution whose stride is its size, as one product. The result is (image, row, column, channel)."""
    patches = pixels.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 1, 4, 5)
    return dense(patches.to(dense.weight.dtype, memory_format=torch.contiguous_format).flatten(3))


class Stack(nn.Module):
    """Stands in for the stack of blocks, or another part, inside a stock model."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = forward


def with_modules(module: Any, replacements: dict[str, nn.Module | None]) -> Any:
    """A twin of `module` that shares all of its parts but the named ones."""
    twin = copy.copy(module)
    twin._modules = dict(module._modules)
    for path, replacement in replacements.items():
        name, _, rest = path.partition(".")
        twin._modules[name] = with_modules(twin._modules[name], {rest: replacement}) if rest else replacement
    return twin
