"""Fused operations. Each is one Triton kernel or three on a GPU, and plain torch anywhere else."""

import importlib.util
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# The tile of a kernel that works on a channels-last grid.
ROWS, CHANNELS = 32, 128
LAYER_NORM_TILE = 2048
STATISTIC_PARTS = 256
# For a deeper head, such as the VAE's, two plain products beat the fused attention kernels.
FUSED_DEPTH = 256


@cache
def triton_starts() -> bool:
    """Triton compiles its launcher on first use. Many a container and compute node has no C compiler for that."""
    if not importlib.util.find_spec("triton"):
        return False
    try:
        from triton.runtime import driver

        driver.active.get_current_target()
    except Exception as cause:
        reason = str(cause).partition("\n")[0]
        print(
            f"refute: Triton cannot start, so the fast path uses plain torch, which is slower. Triton needs a C "
            f"compiler and Python's headers. {type(cause).__name__}: {reason}",
            file=sys.stderr,
        )
        return False
    return True


def kernels_for(x: Tensor) -> Any:
    """The kernels, or None where they cannot run."""
    if not (x.is_cuda and triton_starts()):
        return None
    from refute.fast import kernels

    return kernels


def power_of_two(size: int) -> int:
    """The least that holds `size`."""
    return 1 << (size - 1).bit_length()


def _blocks(size: int, block: int) -> int:
    return -(-size // block)


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _channel_sums(kernels: Any, x: Tensor, bias: Tensor | None = None, other: Tensor | None = None) -> Tensor:
    images, channels, height, width = x.shape
    rows_per_part = max(2, _blocks(height * width, STATISTIC_PARTS * ROWS)) * ROWS
    parts = _blocks(height * width, rows_per_part)
    partial = x.new_empty((images, parts, 2, channels), dtype=torch.float32)
    grid = (_blocks(channels, CHANNELS), parts, images)
    kernels.channel_sums[grid](x, bias, other, partial, height * width, channels, rows_per_part, ROWS, CHANNELS)
    return partial


def group_norm(
    x: Tensor, norm: Any, *, shift: Tensor | None = None, silu: bool = True, scale: float = 1, gain: float = 1
) -> Tensor:
    """gain x SiLU(norm((x + shift) / scale)), for a float32 `shift` by channel, or by group of images too."""
    eps, (images, channels, height, width) = norm.eps * scale**2, x.shape
    shift = shift if shift is None else shift.view(-1, channels)
    if not (kernels := kernels_for(x)):
        shifted = x if shift is None else x + shift.repeat_interleave(images // len(shift), 0)[:, :, None, None]
        normed = functional.group_norm(shifted.float(), norm.num_groups, norm.weight.float(), norm.bias.float(), eps)
        normed = functional.silu(normed, inplace=True) if silu else normed
        return (normed if gain == 1 else normed.mul_(gain)).to(x.dtype)
    x = channels_last(x)
    rows, group = height * width, channels // norm.num_groups
    partial = getattr(x, "channel_sums", None)
    partial = _channel_sums(kernels, x) if partial is None else partial
    affine = x.new_empty((images, 2, channels), dtype=torch.float32)
    shift = partial.new_zeros(1, channels) if shift is None else shift
    out = torch.empty_like(x)
    kernels.group_affine[norm.num_groups, images](
        partial, shift, norm.weight, norm.bias, affine, rows, channels, partial.shape[1], group, images // len(shift),
        eps, PARTS=STATISTIC_PARTS, GROUP=16 if group <= 16 else max(128, power_of_two(group)), num_warps=8,
    )  # fmt: skip
    grid = (_blocks(rows, ROWS), _blocks(channels, CHANNELS), images)
    kernels.apply_affine[grid](x, affine, out, rows, channels, float(gain), silu, ROWS, CHANNELS)
    return out


def add_bias(x: Tensor, bias: Tensor, other: Tensor | None = None) -> Tensor:
    """x + bias + other, for a float32 `bias` by channel. It overwrites `x`, which must not be changed afterwards."""
    if not (kernels := kernels_for(x)):
        x += bias[:, None, None]
        return x if other is None else x.add_(other)
    x, other = channels_last(x), other if other is None else channels_last(other)
    # A group norm nearly always comes next, and the sums that it needs are free in this pass.
    vars(x)["channel_sums"] = _channel_sums(kernels, x, bias, other)
    return x


def layer_norm(x: Tensor, norm: Any, dtype: torch.dtype, delta: Tensor | None = None, *, keep: bool = False) -> Tensor:
    """norm(x + delta), in `dtype`. With `keep`, the contiguous `x` becomes x + delta."""
    if not (kernels := kernels_for(x)):
        if delta is not None:
            x = x.add_(delta) if keep else x + delta
        return functional.layer_norm(x.float(), x.shape[-1:], norm.weight.float(), norm.bias.float(), norm.eps).to(
            dtype
        )
    assert x.is_contiguous() or not keep
    x, delta = x.contiguous(), delta if delta is None else delta.contiguous()
    total = x if keep and delta is not None else None
    return _row_norm(kernels, x, delta, total, dtype, norm.weight, norm.bias, norm.eps)


def rms_norm(x: Tensor, gain: Tensor, eps: float) -> Tensor:
    """For a float32 `gain`."""
    if not (kernels := kernels_for(x)):
        return functional.rms_norm(x.float(), gain.shape, gain, eps).to(x.dtype)
    return _row_norm(kernels, x.contiguous(), None, None, x.dtype, gain, None, eps)


def _row_norm(
    kernels: Any, x: Tensor, delta: Any, total: Any, dtype: torch.dtype, weight: Tensor, bias: Any, eps: float
) -> Tensor:
    channels = x.shape[-1]
    rows, block = x.numel() // channels, power_of_two(channels)
    rows_at_once = max(1, LAYER_NORM_TILE // block)
    out = torch.empty_like(x, dtype=dtype)
    kernels.add_layer_norm[(_blocks(rows, rows_at_once),)](
        x, delta, total, out, weight, bias, rows, channels, eps, rows_at_once, block
    )
    return out


def gated_gelu(x: Tensor) -> Tensor:
    """The first half of the channels, times GELU of the second."""
    if not (kernels := kernels_for(x)):
        values, gate = x.chunk(2, -1)
        return values * functional.gelu(gate)
    channels = x.shape[-1] // 2
    out = x.new_empty((*x.shape[:-1], channels))
    kernels.gated_gelu[out.numel() // channels, _blocks(channels, 1024)](x.contiguous(), out, channels, 1024)
    return out


def attention(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """On (image, token, channel)."""
    if heads == 1 and query.is_cuda and query.shape[-1] > FUSED_DEPTH and query.shape[1] * key.shape[1] <= 2**24:
        return precise_bmm(query * query.shape[-1] ** -0.5, key.mT).softmax(-1).to(value.dtype) @ value
    query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query, key, value))
    return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def self_attention(qkv: Tensor, heads: int) -> Tensor:
    query, key, value = qkv.chunk(3, -1)
    return attention(query, key, value, heads)


def precise_bmm(first: Tensor, second: Tensor) -> Tensor:
    """A product whose result is not rounded to half precision."""
    if first.dtype == torch.float32:
        return first @ second
    return torch.bmm(first, second, out_dtype=torch.float32)


@dataclass(frozen=True)
class Windows:
    """Swin's shifted windows, each padded to a power of two of places."""

    # (window, place): the token there, or -1 outside the image.
    tokens: Tensor
    # (window, place): places of different regions do not attend to each other.
    regions: Tensor
    # (head, place, place): minus infinity towards the places that only pad.
    bias: Tensor
    # The queries, keys and values of a place outside the image.
    padding: Tensor


def window_attention(qkv: Tensor, windows: Windows) -> Tensor:
    images, length, _ = qkv.shape
    heads, places, _ = windows.bias.shape
    depth = qkv.shape[-1] // 3 // heads
    if (kernels := kernels_for(qkv)) and depth == power_of_two(max(depth, 16)):
        out = qkv.new_empty((images, length, heads * depth))
        kernels.window_attention[heads, len(windows.tokens), images](
            qkv, windows.padding, windows.tokens, windows.regions, windows.bias, out,
            length, heads, depth**-0.5, places, depth,
        )  # fmt: skip
        return out
    gathered = torch.cat([qkv, windows.padding.expand(images, 1, -1)], 1)[:, windows.tokens]
    query, key, value = gathered.unflatten(-1, (3, heads, depth)).permute(3, 0, 1, 4, 2, 5)
    apart = windows.regions[:, None, :, None] != windows.regions[:, None, None, :]
    bias = (windows.bias - 100.0 * apart).to(qkv.dtype)
    mixed = functional.scaled_dot_product_attention(query, key, value, bias).transpose(2, 3).flatten(3)
    out = qkv.new_empty((images, length + 1, heads * depth))
    out[:, windows.tokens] = mixed
    return out[:, :length]


@dataclass(frozen=True)
class Pyramid:
    """Feature maps laid end to end."""

    shapes: list[tuple[int, int]]
    # (level, 3), on the device: height, width, first token.
    table: Tensor


def deformable_attention(values: Tensor, sampling: Tensor, anchors: Tensor, pyramid: Pyramid, heads: int) -> Tensor:
    """`sampling` holds each query's offsets, then its logits. `anchors` are points, or centred boxes."""
    images, length, width = values.shape
    queries, levels = sampling.shape[1], len(pyramid.shapes)
    points, depth, boxes = sampling.shape[2] // (3 * heads * levels), width // heads, anchors.shape[-1] == 4
    if (kernels := kernels_for(values)) and all(n == power_of_two(n) for n in (heads, depth, levels * points)):
        out, anchors, at_once = values.new_empty((images, queries, width)), anchors.contiguous(), 4
        kernels.deformable_attention[_blocks(queries, at_once), images](
            values, sampling, anchors, pyramid.table, out, length, queries, anchors.stride(0) * (len(anchors) > 1),
            boxes, heads, depth, levels, points, at_once,
        )  # fmt: skip
        return out
    offsets, logits = sampling.float().split([2 * heads * levels * points, heads * levels * points], -1)
    offsets = offsets.view(images, queries, heads, levels, points, 2)
    weights = logits.view(images, queries, heads, -1).softmax(-1).view(images, queries, heads, levels, points)
    anchors = anchors[:, :, None, None]
    total = values.new_zeros((images * heads, depth, queries), dtype=torch.float32)
    maps = values.float().split([height * across for height, across in pyramid.shapes], 1)
    for level, shape in enumerate(pyramid.shapes):
        step = anchors[..., 2:] * (0.5 / points) if boxes else 1 / pyramid.table[level, [1, 0]]
        places = (anchors[..., :2] + offsets[:, :, :, level] * step).transpose(1, 2).flatten(0, 1)
        grid = maps[level].transpose(1, 2).reshape(images * heads, depth, *shape)
        samples = functional.grid_sample(grid, 2 * places - 1, align_corners=False)
        total += (samples * weights[:, :, :, level].transpose(1, 2).flatten(0, 1)[:, None]).sum(-1)
    return total.view(images, width, queries).transpose(1, 2).to(values.dtype)
