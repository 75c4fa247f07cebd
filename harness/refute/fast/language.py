"""Run each prompt once up to its first edited token, where the stock path runs it again in every arm."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from refute.fast import require
from refute.models.edits import Edit
from refute.models.generators import Generated, Pair
from refute.models.generators.language import Batch, LanguageModel
from refute.models.generators.language_sites import LanguageSite


class SharedPrefix:
    def __init__(self, generator: LanguageModel, site: LanguageSite) -> None:
        require(site.intervention.positions not in ("all", "prompt"), "tokens before the first edited one")
        self.generator = generator
        probe = generator.model.base_model(
            input_ids=torch.ones(1, 2, dtype=torch.long, device=generator.device), use_cache=True
        )
        require(type(getattr(probe, "past_key_values", None)) is transformers.DynamicCache, "a plain key-value cache")

    def generate(self, pairs: Sequence[Pair], site: LanguageSite, edit: Edit) -> Generated:
        return self.continue_from(pairs, self.generator.batch(pairs, site), site, edit)[0]

    def continue_from(
        self, pairs: Sequence[Pair], batch: Batch, site: LanguageSite, edit: Edit, *, audited_steps: int = 0
    ) -> tuple[Generated, list[Tensor]]:
        cache = self._prefix(batch, len(edit))
        return self.generator.continue_from(pairs, batch, site, edit, cache=cache, audited_steps=audited_steps)

    def _prefix(self, batch: Batch, arms: int) -> Any:
        shared = int(batch.edited.any(0).nonzero()[0])
        attended = batch.attended[:, :shared]
        # A row of nothing but padding would attend to nothing.
        if not attended.any(1).all():
            return None
        cache = self.generator.model.base_model(
            input_ids=batch.tokens[:, :shared],
            attention_mask=attended,
            # Only `generate` works these out itself. Without them, padding would shift each prompt.
            position_ids=(attended.cumsum(1) - 1).clamp(min=0),
            use_cache=True,
        ).past_key_values
        cache.reorder_cache(torch.arange(len(attended), device=attended.device).repeat(arms))
        return cache
