"""The stock model under a loop of our own, which does once whatever comes before the first edited token or layer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from refute.fast import ops, require
from refute.fast.attention import BACKEND, KeyValueCache
from refute.fast.graphs import Graphed, waits_for_device
from refute.fast.language_layers import fuse_layers
from refute.fast.stock_modules import shared, twin_of
from refute.models.edits import Edit
from refute.models.generators import Generated, Pair
from refute.models.generators.language import Batch, LanguageModel, edited_stream
from refute.models.generators.language_sites import LanguageSite, hooked

# A cache's length is a multiple of this, so that batches of like length can share it, and its graph.
ROOM_STEP = 16
# Asking whether every text has ended waits for the device.
STEPS_BETWEEN_ASKING = 8


class FastLanguageModel:
    def __init__(self, generator: LanguageModel) -> None:
        config = generator.model.config.get_text_config()
        layers = DynamicCache(config=config).layers
        require(generator.model.is_backend_compatible(), "a model that takes another attention")
        require(all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers), "attention alone")
        require(not getattr(config, "attention_chunk_size", None), "attention that is not chunked")
        self.generator, self.model = generator, twin_of(generator.model)
        self.windows = [getattr(layer, "sliding_window", None) for layer in layers]
        self.model.config._attn_implementation = BACKEND
        fuse_layers(self.model)
        token = torch.ones(1, 1, dtype=torch.long, device=generator.device)
        cache = KeyValueCache(token[0] - 1, [1] * len(layers), self.windows, 1)
        cache.move_to(1)
        probe = partial(self._logits, cache, token, token - 1)
        probe()
        require(len(cache.layers) == len(layers) == config.num_hidden_layers, "one plain attention in each layer")
        # A graph cannot hold a wait, as for a choice of experts.
        self.can_graph = bool(ops.kernels_for(token)) and not waits_for_device(probe)
        self._kept: tuple[object, KeyValueCache, Any] | None = None

    def release(self) -> None:
        self._kept = None

    def generate(self, pairs: Sequence[Pair], site: LanguageSite, edit: Edit) -> Generated:
        return self.with_logits(pairs, site, edit)[0]

    def with_logits(
        self, pairs: Sequence[Pair], site: LanguageSite, edit: Edit, audited_steps: int = 0
    ) -> tuple[Generated, list[Tensor]]:
        generator, arms, new_tokens = self.generator, len(edit), self.generator.spec.new_tokens
        batch = generator.batch(pairs, site)
        touched = {name: columns for name, columns in site.modules.items() if edit.touches(columns)}
        site, sampler = (
            replace(site, modules=touched or site.modules),
            generator.sampler(pairs, batch, arms, audited_steps),
        )
        cache, step = self._decoder(batch, site, edit)
        logits = self._read_prompts(batch, site, edit, cache)
        if not new_tokens:
            return Generated(logits, logits.amax(1).isfinite()), [logits]
        tokens, length = [sampler.choose(logits)], batch.tokens.shape[1]
        for column in range(length, length + min(new_tokens, audited_steps or new_tokens) - 1):
            if generator.may_end and not len(tokens) % STEPS_BETWEEN_ASKING and self._all_ended(tokens):
                break
            cache.move_to(column + 1)
            positions = column - cache.starts[:, None]
            tokens.append(sampler.choose(step(tokens[-1], positions, batch.edited[:, column], batch.draws[:, column])))
        return Generated(generator.filled(torch.cat(tokens, 1)), sampler.finite), sampler.logits

    def _all_ended(self, tokens: list[Tensor]) -> bool:
        return bool(torch.isin(torch.cat(tokens, 1), tokens[0].new_tensor(self.generator.ends)).any(1).all())

    def _decoder(self, batch: Batch, site: LanguageSite, edit: Edit) -> tuple[KeyValueCache, Any]:
        """The cache, and the pass that takes one new token. Both serve again for the next batch of this shape."""
        starts, room = (1 - batch.attended).sum(1), -(-batch.edited.shape[1] // ROOM_STEP) * ROOM_STEP
        # The pass holds the edit, so no other can come to have its id.
        if not self._kept or self._kept[0] != (id(edit), site, len(starts), room):
            self.release()
            unedited = 0 if self.generator.spec.new_tokens else site.layers_before()
            arms = [1 if at < unedited else len(edit) for at in range(len(self.windows))]
            cache = KeyValueCache(starts, arms, self.windows, room)
            step = partial(self._edited_logits, cache, site, edit)
            self._kept = (id(edit), site, len(starts), room), cache, Graphed(step) if self.can_graph else step
        self._kept[1].starts.copy_(starts)
        return self._kept[1:]

    def _read_prompts(self, batch: Batch, site: LanguageSite, edit: Edit, cache: KeyValueCache) -> Tensor:
        (pairs, length), arms = batch.tokens.shape, len(edit)
        # Without these, padding would shift each prompt.
        positions, first = (batch.attended.cumsum(1) - 1).clamp(min=0), int(batch.edited.any(0).nonzero()[0])
        # The start token alone is not worth a pass.
        if first := first * (first > 1):
            cache.move_to(first)
            self.model.base_model(
                input_ids=batch.tokens[:, :first],
                position_ids=positions[:, :first],
                use_cache=False,
                refute_cache=cache,
            )
        cache.move_to(length)
        rows = torch.arange(arms * pairs, device=positions.device)
        tokens, *rest = (part[:, first:length] for part in (batch.tokens, positions, batch.edited, batch.draws))
        with shared(list(self.model.get_submodule(site.stack))[: site.layers_before()], rows[:pairs], rows % pairs):
            return self._edited_logits(cache, site, edit, tokens.repeat(arms, 1), *rest)

    def _edited_logits(
        self,
        cache: KeyValueCache,
        site: LanguageSite,
        edit: Edit,
        tokens: Tensor,
        positions: Tensor,
        edited: Tensor,
        draws: Tensor,
    ) -> Tensor:
        with hooked(self.model, site, partial(edited_stream, edit, edited, draws), lambda: 1):
            return self._logits(cache, tokens, positions.repeat(len(edit), 1))

    def _logits(self, cache: KeyValueCache, tokens: Tensor, positions: Tensor) -> Tensor:
        output = self.model(
            input_ids=tokens, position_ids=positions, use_cache=False, logits_to_keep=1, refute_cache=cache
        )
        logits: Tensor = output.logits[:, -1].float()
        return logits
