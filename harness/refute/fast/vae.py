"""The VAE's decoder."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from refute.fast import ops, require
from refute.fast.convolutions import Convolution, Resnet, Upsampler, as_tokens, like_grid
from refute.fast.layers import Dense

# SDXL's VAE overflows float16, whose largest value is 65,504. Held at this scale, it can reach 16 million.
HALF_SCALE = 2.0**-8
# Of one pass, so that it fits beside the models in 16 GB.
PIXELS_AT_ONCE = 4 * 512**2


class _Attention:
    def __init__(self, stock: Any, dtype: torch.dtype, scale: float) -> None:
        require(stock.group_norm and stock.residual_connection and stock.rescale_output_factor == 1, "plain attention")
        self.stock, self.scale = stock, scale
        self.qkv = Dense.of(dtype, stock.to_q, stock.to_k, stock.to_v)
        self.out = Dense(stock.to_out[0].weight.data.to(dtype), None)
        self.bias = stock.to_out[0].bias.float() * scale

    def __call__(self, x: Tensor) -> Tensor:
        tokens = as_tokens(ops.group_norm(x, self.stock.group_norm, silu=False, scale=self.scale))
        mixed = self.out(ops.self_attention(self.qkv(tokens), self.stock.heads) * self.scale)
        return ops.add_bias(like_grid(mixed, x), self.bias, x)


class Decoder:
    def __init__(self, vae: Any, dtype: torch.dtype, pixels_at_once: int = PIXELS_AT_ONCE) -> None:
        stock = vae.decoder
        self.dtype, self.pixels_at_once = dtype, pixels_at_once
        self.zoom = 2 ** (len(stock.up_blocks) - 1)
        scale = self.scale = HALF_SCALE if dtype == torch.float16 else 1.0
        entry = [layer for layer in (vae.post_quant_conv, stock.conv_in) if layer is not None]
        self.layers: list[Callable[[Tensor], Tensor]] = [Convolution(layer, dtype, scale) for layer in entry]
        self.layers.append(Resnet(stock.mid_block.resnets[0], dtype, scale))
        for attention, resnet in zip(stock.mid_block.attentions, stock.mid_block.resnets[1:], strict=True):
            self.layers += [_Attention(attention, dtype, scale)] if attention else []
            self.layers.append(Resnet(resnet, dtype, scale))
        for block in stock.up_blocks:
            require(type(block).__name__ == "UpDecoderBlock2D", "plain decoder blocks")
            self.layers += [Resnet(resnet, dtype, scale) for resnet in block.resnets]
            self.layers += [Upsampler(upsampler, dtype, scale) for upsampler in block.upsamplers or []]
        self.norm, self.out = stock.conv_norm_out, Convolution(stock.conv_out, dtype)

    def __call__(self, latents: Tensor) -> Tensor:
        """As the VAE's own `decode`, but in float32."""
        at_once = max(1, self.pixels_at_once // (latents.shape[-1] * self.zoom) ** 2)
        return torch.cat([self._decode(part) for part in latents.split(at_once)])

    def _decode(self, latents: Tensor) -> Tensor:
        x = ops.channels_last((latents.float() * self.scale).to(self.dtype))
        for layer in self.layers:
            x = layer(x)
        return self.out.in_float32(ops.group_norm(x, self.norm, scale=self.scale))
