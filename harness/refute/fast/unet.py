"""One pass of the UNet. Images come in groups, which share a prompt and differ only in their arm.

Until the first edit, each group is one image.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from refute.fast import ops, require
from refute.fast.convolutions import Convolution, Resnet, Upsampler, as_tokens, like_grid
from refute.fast.layers import Dense

PLAIN_BLOCKS = {"DownBlock2D", "CrossAttnDownBlock2D", "UNetMidBlock2DCrossAttn", "UpBlock2D", "CrossAttnUpBlock2D"}


class _TransformerBlock:
    def __init__(self, stock: Any, dtype: torch.dtype) -> None:
        require(stock.norm_type == "layer_norm" and not stock.only_cross_attention, "plain transformer blocks")
        require(type(stock.ff.net[0]).__name__ == "GEGLU" and stock.attn2.is_cross_attention, "GEGLU and text")
        self.stock, self.dtype = stock, dtype
        self.qkv = Dense.of(dtype, stock.attn1.to_q, stock.attn1.to_k, stock.attn1.to_v)
        self.text_kv = Dense.of(dtype, stock.attn2.to_k, stock.attn2.to_v)
        self.self_out, self.query, self.text_out, self.widen, self.narrow = (
            Dense.of(dtype, layer)
            for layer in (
                stock.attn1.to_out[0],
                stock.attn2.to_q,
                stock.attn2.to_out[0],
                stock.ff.net[0].proj,
                stock.ff.net[2],
            )
        )

    def __call__(self, stream: Tensor, delta: Tensor | None, text: Tensor) -> Tensor:
        """Add `delta` and both attentions to `stream`, and return what is still to be added."""
        stock, dtype = self.stock, self.dtype
        normed = ops.layer_norm(stream, stock.norm1, dtype, delta, keep=True)
        delta = self.self_out(ops.self_attention(self.qkv(normed), stock.attn1.heads))
        queries = self.query(ops.layer_norm(stream, stock.norm2, dtype, delta, keep=True))
        # Every arm reads the same text, so their patches are one long sequence of queries.
        queries = queries.view(len(text), -1, queries.shape[2])
        keys, values = self.text_kv(text).chunk(2, -1)
        delta = self.text_out(ops.attention(queries, keys, values, stock.attn2.heads)).view_as(stream)
        return self.narrow(ops.gated_gelu(self.widen(ops.layer_norm(stream, stock.norm3, dtype, delta, keep=True))))


class _Transformer:
    def __init__(self, stock: Any, dtype: torch.dtype) -> None:
        require(type(stock).__name__ == "Transformer2DModel", "plain transformers")
        self.norm, self.enter, self.leave = (
            stock.norm,
            Dense.of(dtype, stock.proj_in),
            Dense.of(dtype, stock.proj_out),
        )
        self.blocks = [_TransformerBlock(block, dtype) for block in stock.transformer_blocks]

    def __call__(self, x: Tensor, text: Tensor) -> Tensor:
        stream, delta = self.enter(as_tokens(ops.group_norm(x, self.norm, silu=False))).contiguous(), None
        for block in self.blocks:
            delta = block(stream, delta, text)
        return like_grid(self.leave(stream if delta is None else stream + delta), x) + x


@dataclass
class _Step:
    name: str
    layer: Resnet | _Transformer | Convolution
    takes_skip: bool = False
    leaves_skip: bool = False


class UNet:
    def __init__(self, stock: Any, latent_side: int, dtype: torch.dtype) -> None:
        require(latent_side % 2**stock.num_upsamplers == 0, "a grid that halves evenly")
        require(not stock.config.center_input_sample and stock.config.act_fn == "silu", "the usual entry and exit")
        self.stock, self.dtype = stock, dtype
        self.steps = [_Step("conv_in", Convolution(stock.conv_in, dtype), leaves_skip=True)]
        for index, block in enumerate(stock.down_blocks):
            self._add_block(f"down_blocks.{index}", block)
        if stock.mid_block is not None:
            self._add_block("mid_block", stock.mid_block)
        for index, block in enumerate(stock.up_blocks):
            self._add_block(f"up_blocks.{index}", block)
        self.out = Convolution(stock.conv_out, dtype)

    def _add_block(self, name: str, block: Any) -> None:
        require(type(block).__name__ in PLAIN_BLOCKS, "plain UNet blocks")
        going_down, going_up = name.startswith("down"), name.startswith("up")
        attentions = getattr(block, "attentions", [])
        for index, resnet in enumerate(block.resnets):
            self.steps.append(_Step(f"{name}.resnets.{index}", Resnet(resnet, self.dtype), takes_skip=going_up))
            if index < len(attentions):
                self.steps.append(_Step(f"{name}.attentions.{index}", _Transformer(attentions[index], self.dtype)))
            self.steps[-1].leaves_skip = going_down
        for index, sampler in enumerate(getattr(block, "downsamplers", None) or []):
            require(sampler.use_conv and sampler.padding == 1, "strided convolutions")
            layer = Convolution(sampler.conv, self.dtype)
            self.steps.append(_Step(f"{name}.downsamplers.{index}", layer, leaves_skip=True))
        for index, sampler in enumerate(getattr(block, "upsamplers", None) or []):
            self.steps.append(_Step(f"{name}.upsamplers.{index}", Upsampler(sampler, self.dtype)))

    def up_to(self, site: str, time: Tensor, text: Tensor, sample: Tensor) -> tuple[Tensor, ...]:
        """The site's input and output, then the skips so far."""
        skips: list[Tensor] = []
        return *self._run(self.steps[: self._place(site) + 1], time, text, sample, skips), *skips

    def on_from(self, site: str, time: Tensor, text: Tensor, output: Tensor, *skips: Tensor) -> Tensor:
        """The prediction, in float32."""
        at = self._place(site)
        # What the site leaves for later is its edited output.
        waiting = [*skips[:-1], output] if self.steps[at].leaves_skip else [*skips]
        _, x = self._run(self.steps[at + 1 :], time, text, output, waiting)
        return self.out.in_float32(ops.group_norm(x, self.stock.conv_norm_out))

    def _place(self, site: str) -> int:
        names = [step.name for step in self.steps]
        if site not in names:
            raise ValueError(f"{site} is no step of the fast path")
        return names.index(site)

    def _run(
        self, steps: list[_Step], time: Tensor, text: Tensor, x: Tensor, skips: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The last step's input and output."""
        given = x = ops.channels_last(x)
        for step in steps:
            given = _joined(x, skips.pop(), len(text)) if step.takes_skip else x
            if isinstance(step.layer, Convolution):
                x = step.layer(given)
            else:
                x = step.layer(given, time if isinstance(step.layer, Resnet) else text)
            if step.leaves_skip:
                skips.append(x)
        return given, x


def _joined(x: Tensor, skip: Tensor, groups: int) -> Tensor:
    """Channel after channel. A skip from before the first edit has one image for each group."""
    own, other = (torch.unflatten(part.permute(0, 2, 3, 1), 0, (groups, -1)) for part in (x, skip))
    return torch.cat([own, other.expand(*own.shape[:2], -1, -1, -1)], -1).flatten(0, 1).permute(0, 3, 1, 2)
