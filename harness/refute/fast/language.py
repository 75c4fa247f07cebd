"""The stock `generate`, given a better cache.

Each prompt is run once up to its first edited token, where the stock path runs it in every arm. And the cache is
written in place, where the stock one is copied whole at each step.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from refute.fast import require
from refute.models.edits import Edit
from refute.models.generators import Generated, Pair
from refute.models.generators.language import Batch, LanguageModel
from refute.models.generators.language_sites import LanguageSite


class _PreallocatedLayer(DynamicLayer):  # type: ignore[misc]
    """Unlike a static cache, it gives only the filled part, so attention does no work on the rest."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self.room, self.buffers = room, list[Tensor]()

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start, states = self.get_seq_length(), (key_states, value_states)
        if not self.buffers:
            self.lazy_initialization(*states)
            self.buffers = [one.new_empty(*one.shape[:2], self.room, one.shape[3]) for one in states]
        end = start + key_states.shape[2]
        for buffer, new in zip(self.buffers, states, strict=True):
            buffer[:, :, start:end] = new
        self.keys, self.values = (buffer[:, :, :end] for buffer in self.buffers)
        return self.keys, self.values


class FastLanguageModel:
    def __init__(self, generator: LanguageModel) -> None:
        self.generator, self.model = generator, generator.model
        tokens = torch.ones(1, 2, dtype=torch.long, device=generator.device)
        cache = getattr(self.model.base_model(input_ids=tokens, use_cache=True), "past_key_values", None)
        require(type(cache) is DynamicCache, "a plain key-value cache")

    def generate(self, pairs: Sequence[Pair], site: LanguageSite, edit: Edit) -> Generated:
        return self.continue_from(pairs, self.generator.batch(pairs, site), site, edit)[0]

    def continue_from(
        self, pairs: Sequence[Pair], batch: Batch, site: LanguageSite, edit: Edit, *, audited_steps: int = 0
    ) -> tuple[Generated, list[Tensor]]:
        cache = self._prefix(batch, len(edit))
        for at, layer in enumerate(cache.layers):
            # A sliding window's layer stays as it is.
            if type(layer) is DynamicLayer and self.generator.spec.new_tokens:
                cache.layers[at] = _PreallocatedLayer(batch.edited.shape[1])
                if layer.get_seq_length():
                    cache.layers[at].update(layer.keys, layer.values)
        return self.generator.continue_from(pairs, batch, site, edit, cache=cache, audited_steps=audited_steps)

    def _prefix(self, batch: Batch, arms: int) -> Any:
        shared = int(batch.edited.any(0).nonzero()[0])
        attended = batch.attended[:, :shared]
        # A row of nothing but padding would attend to nothing.
        if not attended.any(1).all():
            return DynamicCache(config=self.model.config)
        cache = self.model.base_model(
            input_ids=batch.tokens[:, :shared],
            attention_mask=attended,
            # Only `generate` works these out itself. Without them, padding would shift each prompt.
            position_ids=(attended.cumsum(1) - 1).clamp(min=0),
            use_cache=True,
        ).past_key_values
        cache.reorder_cache(torch.arange(len(attended), device=attended.device).repeat(arms))
        return cache
