"""What the gates on sampled text measure: its likeness to its prompt, its repeats and its fluency."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy

from refute.base.errors import ModelError, PlanError
from refute.models.causal import causal_class
from refute.models.loading import config_in, tokenizer_in
from refute.models.scorers.batching import in_batches
from refute.models.scorers.texts import TextModel
from refute.models.texts import TextLimit
from refute.plan.text import TextPlan


class Likeness(TextModel):
    """100 x the cosine between the mean token embeddings of a text and of its prompt."""

    @staticmethod
    def model_class(folder: Path) -> Any:
        config = config_in(folder)
        found = transformers.MODEL_MAPPING.get(type(config), None)
        if getattr(found, "__name__", None) not in (config.architectures or ()):
            raise ModelError(f"gates.topic: {folder} holds no plain encoder, as a sentence embedder is")
        return found

    @staticmethod
    def text_limits(spec: object, folder: Path, *, rehearse: bool) -> list[TextLimit]:
        return [TextLimit.of(tokenizer_in(folder, rehearse=False), int(Likeness.token_limit(folder)))]

    def score(self, outputs: Sequence[str], texts: tuple[str, str], prompts: Sequence[str] | None) -> Tensor:
        encodings = [self.encode(text) for text in [*outputs, *(prompts or ())]]
        embeddings = in_batches(encodings, self.limit, self.device, lambda inputs: self.model(**inputs)[0].mean(1))
        return 100 * cosine_similarity(embeddings[: len(outputs)], embeddings[len(outputs) :])[:, None]


class Fluency(TextModel):
    """The share of a text's token pairs that repeat an earlier one, and its nats a token after its prompt.

    Both are needed: a model finds a repeated word very likely.
    """

    model_class = staticmethod(causal_class)

    @classmethod
    def check(cls, plan: TextPlan, name: str, folder: Path) -> None:
        super().check(plan, name, folder)
        tokenizer, room = tokenizer_in(folder, rehearse=False), cls.token_limit(folder) - plan.model.new_tokens
        for prompt in plan.judged_texts["gates.topic"]:
            if len(tokenizer(prompt, verbose=False).input_ids) >= room:
                raise PlanError(f"gates.fluency: {prompt[:60]!r} leaves too little of its context for the new tokens")

    def score(self, outputs: Sequence[str], texts: tuple[str, str], prompts: Sequence[str] | None) -> Tensor:
        new = [self.encode(text, special=False)["input_ids"] for text in outputs]
        start = [] if self.tokenizer.bos_token_id is None else [self.tokenizer.bos_token_id]
        given = [[*start, *self.encode(prompt, special=False)["input_ids"]] for prompt in prompts or ()]
        encodings = [
            {"input_ids": [*before, *after], "is_new": [0] * len(before) + [1] * len(after)}
            for before, after in zip(given, new, strict=True)
        ]
        nll = in_batches(encodings, self.limit, self.device, self._nll)
        return torch.stack([nll.new_tensor([repeats(tokens) for tokens in new]), nll], 1)

    def _nll(self, inputs: dict[str, Tensor]) -> Tensor:
        tokens, is_new = inputs["input_ids"], inputs["is_new"][:, 1:]
        logits = self.model(input_ids=tokens, use_cache=False).logits[:, :-1].float()
        losses = cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), reduction="none").view_as(is_new)
        # Saying nothing must not count as fluent, so it costs what a blind guess does.
        return torch.where(is_new.any(1), (losses * is_new).sum(1) / is_new.sum(1), math.log(logits.shape[2]))


def repeats(tokens: Sequence[int]) -> float:
    pairs = list(pairwise(tokens))
    return 1 - len(set(pairs)) / len(pairs) if pairs else 0.0
