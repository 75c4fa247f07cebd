"""Causal attention over a cache that is written in place, as a backend for any model in transformers that takes one."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from refute.fast import ops, require

BACKEND = "refute"
# Of the tile of keys that the kernel holds at once.
TILE_CELLS = 2048
# cuDNN's would be built anew for each length of prompt, which takes longer than a whole batch of GPT-2.
UNPLANNED_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class KeyValueCache:
    """For prompts that are padded on the left, in each of their arms. A pass of one row a prompt fills every arm."""

    def __init__(self, starts: Tensor, arms: Sequence[int], windows: Sequence[int | None], room: int) -> None:
        """`arms` and `windows` are by layer."""
        self.arms, self.windows, self.room = arms, windows, room
        # (pair,): the first column that is no padding.
        self.starts = starts
        # Of the pass under way: the column after its last, and that last one on the device, where a graph can read it.
        self.end, self.column = 0, starts.new_zeros(())
        # By attention module: keys and values as (2, arm, pair, head, column, depth), and how far back it sees.
        self.layers: dict[object, tuple[Tensor, int]] = {}

    def move_to(self, end: int) -> None:
        self.end = end
        self.column.fill_(end - 1)

    def attend(self, module: object, query: Tensor, key: Tensor, value: Tensor, scale: float, softcap: Any) -> Tensor:
        """From (row, head, token, depth) to (row, token, head, depth)."""
        (rows, heads, count, depth), pairs = query.shape, len(self.starts)
        if module not in self.layers:
            at = len(self.layers)
            require(at < len(self.arms) and key.shape == value.shape, "one plain attention in each layer")
            shape = (2, self.arms[at], pairs, key.shape[1], self.room, depth)
            self.layers[module] = key.new_empty(shape), self.windows[at] or self.room
        stored, window = self.layers[module]
        if count == 1 and rows == stored.shape[1] * pairs and (kernels := ops.kernels_for(query)):
            out, tile = query.new_empty(rows, 1, heads, depth), ops.power_of_two(depth)
            parts = [part if part.stride(3) == 1 else part.contiguous() for part in (query, key, value)]
            kernels.attend_to_cache[heads, rows](
                *parts, stored[0], stored[1], self.starts, self.column, out, pairs, self.room, window, scale, softcap,
                *(stride for part in parts for stride in part.stride()[:2]),
                heads // key.shape[1], depth, tile, max(1, TILE_CELLS // tile), num_warps=2,
            )  # fmt: skip
            return out
        for cached, new in zip(stored, (key, value), strict=True):
            cached[:, :, :, self.end - count : self.end] = torch.unflatten(new, 0, (-1, pairs))
        keys, values = stored.flatten(1, 2)[:, :rows, :, : self.end]
        seen = self._seen(count, window).repeat(rows // pairs, heads // key.shape[1], 1)[:, None]
        # The heads that share a key count as further queries.
        grouped = query.reshape(rows, key.shape[1], -1, depth)
        if softcap is None:
            with sdpa_kernel(UNPLANNED_KERNELS):
                mixed = functional.scaled_dot_product_attention(grouped, keys, values, seen, scale=scale)
        else:
            logits = softcap * ((grouped @ keys.mT).float() * (scale / softcap)).tanh()
            mixed = logits.masked_fill(~seen, -torch.inf).softmax(3).to(values.dtype) @ values
        return mixed.reshape(query.shape).transpose(1, 2).contiguous()

    def _seen(self, count: int, window: int) -> Tensor:
        """(pair, query, key). Padding sees itself, since to see nothing would give NaN."""
        columns = torch.arange(self.end, device=self.starts.device)
        back = columns[-count:, None] - columns
        return (back >= 0) & (back < window) & (columns >= self.starts[:, None, None]) | (back == 0)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    extras = (mask, options.get("s_aux"), options.get("position_bias"))
    require("refute_cache" in options and all(extra is None for extra in extras), "attention with no bias or sink")
    scale = options.get("scaling") or query.shape[3] ** -0.5
    return options["refute_cache"].attend(module, query, key, value, scale, options.get("softcap")), None


transformers.AttentionInterface.register(BACKEND, _attention)
