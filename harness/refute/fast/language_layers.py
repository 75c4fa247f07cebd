"""Faster twins of the small layers in a language model: norms, activations and, on a CPU, products."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from refute.fast import ops


def fuse_layers(model: Any) -> None:
    for layer in model.modules():
        name, weight = type(layer).__name__, getattr(layer, "weight", None)
        if name == "NewGELUActivation":
            layer.forward = partial(functional.gelu, approximate="tanh")
        elif weight is None:
            continue
        elif name.endswith("RMSNorm") and weight.is_cuda:
            _fuse_rms_norm(layer)
        elif name in ("Linear", "Conv1D") and weight.is_cpu and weight.dtype == torch.float32 and _has_onednn():
            layer.forward = partial(_onednn_linear, weight.T.contiguous() if name == "Conv1D" else weight, layer.bias)


def _fuse_rms_norm(layer: Any) -> None:
    """Models differ in how they store the gain, so it is read off a row of ones."""
    eps = getattr(layer, "variance_epsilon", None) or getattr(layer, "eps", None)
    if eps and layer.weight.ndim == 1:
        gain = layer(torch.ones_like(layer.weight, dtype=torch.float32)).float() * (1 + eps) ** 0.5
        layer.forward = partial(ops.rms_norm, gain=gain, eps=eps)


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _onednn_linear(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """torch's default, MKL, reaches a third of this speed on AMD's processors."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
    return product
