"""Grounding DINO's Swin backbone. Padding, shifting and windowing become one table of token numbers."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from refute.fast import ops, require
from refute.fast.layers import Block, Dense, FeedForward, embed_patches, run_blocks


def shifted_windows(layer: Any, side: int, padding: Tensor) -> ops.Windows:
    size, shift = int(layer.window_size), int(layer.shift_size)
    count = -(-side // size)
    places = max(16, ops.power_of_two(size**2))
    shifted = torch.arange(count * size)
    origin = (shifted + shift) % len(shifted)
    band = (shifted >= len(shifted) - size).int() + (shifted >= len(shifted) - shift) if shift else shifted * 0

    def by_window(grid: Tensor, fill: int) -> Tensor:
        windows = grid.view(count, size, count, size).transpose(1, 2).reshape(count**2, size**2)
        return functional.pad(windows, (0, places - size**2), value=fill).to(padding.device, torch.int32)

    inside = (origin[:, None] < side) & (origin < side)
    bias = functional.pad(layer.attention.relative_position_bias()[0].float(), (0, 0, 0, places - size**2))
    return ops.Windows(
        tokens=by_window(torch.where(inside, origin[:, None] * side + origin, -1), -1),
        regions=by_window(band[:, None] * 3 + band, 0),
        bias=functional.pad(bias, (0, places - size**2), value=-torch.inf).contiguous(),
        padding=padding,
    )


class Swin:
    def __init__(self, backbone: Any, image_side: int, dtype: torch.dtype) -> None:
        config = backbone.config
        require(config.model_type == "swin" and config.qkv_bias, "a Swin backbone")
        require(not config.use_absolute_embeddings and image_side % config.patch_size == 0, "whole patches")
        self.dtype, self.patch = dtype, config.patch_size
        self.embed = Dense.of(dtype, backbone.swin.embeddings.patch_embeddings.projection)
        self.embed_norm = backbone.swin.embeddings.norm
        self.stages = []
        side = image_side // self.patch
        for name, stage in zip(backbone.stage_names[1:], backbone.swin.encoder.layers, strict=True):
            blocks = [self._block(layer, side, config.hidden_act) for layer in stage.blocks]
            merge = stage.downsample and (stage.downsample.norm, Dense.of(dtype, stage.downsample.reduction))
            out_norm = dict(backbone.hidden_states_norms).get(name)
            self.stages.append((side, blocks, out_norm, merge))
            side = (side + 1) // 2

    def _block(self, layer: Any, side: int, activation: str) -> Block:
        attention = layer.attention
        qkv = Dense.of(self.dtype, attention.q_proj, attention.k_proj, attention.v_proj)
        assert qkv.bias is not None
        return Block(
            layer.layernorm_before,
            qkv,
            partial(ops.window_attention, windows=shifted_windows(layer, side, qkv.bias)),
            Dense.of(self.dtype, attention.o_proj),
            layer.layernorm_after,
            FeedForward(self.dtype, layer.mlp.fc1, activation, layer.mlp.fc2),
        )

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """Feature maps, as (image, height, width, channel)."""
        tokens = ops.layer_norm(embed_patches(self.embed, self.patch, pixels), self.embed_norm, self.dtype).flatten(
            1, 2
        )
        maps = []
        for side, blocks, out_norm, merge in self.stages:
            grid = run_blocks(blocks, tokens).unflatten(1, (side, side))
            if out_norm:
                maps.append(ops.layer_norm(grid, out_norm, self.dtype))
            if merge:
                norm, reduce = merge
                grid = functional.pad(grid, (0, 0, 0, 1, 0, 1)) if side % 2 else grid
                quarters = torch.cat([grid[:, row::2, column::2] for column in (0, 1) for row in (0, 1)], -1)
                tokens = reduce(ops.layer_norm(quarters.flatten(1, 2), norm, self.dtype))
        return maps
