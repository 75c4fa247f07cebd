"""Any causal language model in transformers, through the stock `generate`, with forward hooks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor
from torch.nn.functional import linear, pad
from torch.nn.utils.rnn import pad_sequence

from refute.base.errors import ExperimentError, PlanError
from refute.models.causal import causal_class, context_length, weightless
from refute.models.edits import Basis, Edit
from refute.models.featurizers.base import Featurizer
from refute.models.generators import Generated, Observer, Pair
from refute.models.generators.language_checks import check_prompts, check_units
from refute.models.generators.language_sites import LanguageSite, find_site, hooked
from refute.models.generators.prompting import Prompter
from refute.models.generators.sampling import Sampler, noise_keys, uniform
from refute.models.loading import Loading, pretrained
from refute.plan.text import TextPlan
from refute.plan.text_design import Contrast, TextIntervention
from refute.plan.text_models import LanguageModelSpec

OBSERVED_TOKENS_AT_ONCE = 2048
# The step whose noise chooses what a resampled position is replaced by. Sampling counts up from 0.
RESAMPLING_STEP = -1
# A constant added to every column counts as ignored if it moves the output this much less than a random vector.
IGNORED_SHARE = 0.1
# For estimates of memory: what a token takes while it passes an MLP, in widths, and the copies of logits that a
# step may hold.
MLP_WIDTHS, LOGIT_COPIES = 16, 6


class Batch(NamedTuple):
    """Prompts, padded on the left. Each is (pair, position)."""

    tokens: Tensor
    attended: Tensor
    # These two go on through the new tokens.
    edited: Tensor
    draws: Tensor


def edited_stream(edit: Edit, edited: Tensor, draws: Tensor, columns: slice, given: Tensor, stream: Tensor) -> Tensor:
    """`edited` and `draws` are a `Batch`'s, at the positions of this pass."""
    before, by_arm = (part.reshape(len(edit), -1, part.shape[2]) for part in (given, stream))
    change = edit.change(by_arm, columns, draws.flatten(), before) * edited.reshape(-1, 1)
    return (by_arm + change.to(stream.dtype)).view(stream.shape)


class LanguageModel:
    def __init__(self, spec: LanguageModelSpec, loading: Loading) -> None:
        self.spec, self.folder, self.device = spec, loading.folder, loading.device
        self.dtype: torch.dtype = getattr(torch, spec.precision)
        self.prompter = Prompter(spec, loading.folder)
        self.model = pretrained(causal_class(loading.folder), loading, self.dtype)
        stated = self.model.generation_config.eos_token_id
        ends = [*(stated if isinstance(stated, list) else [stated]), self.prompter.tokenizer.eos_token_id]
        self.ends: list[int] = sorted({token for token in ends if token is not None})
        self.may_end = bool(self.ends) and (bool(spec.chat) if spec.may_end is None else spec.may_end)
        # A repository's own defaults, such as a repetition penalty, would otherwise apply unseen.
        self.model.generation_config = transformers.GenerationConfig()
        if self.dtype != torch.float32:
            # GPT-2's logits lie near -120, where bfloat16 moves in steps of 0.5.
            head = self.model.get_output_embeddings()
            head.forward = _in_float32(head.weight, head.bias)
        self._observed: tuple[object, list[tuple[Tensor, Tensor]]] = (None, [])

    @staticmethod
    def locate(
        spec: LanguageModelSpec, folder: Path, intervention: TextIntervention, files: Mapping[str, bytes]
    ) -> LanguageSite:
        model = weightless(folder)
        return find_site(model, model.config.get_text_config(), intervention)

    @staticmethod
    def check(plan: TextPlan, folder: Path, *, rehearse: bool) -> None:
        site = LanguageModel.locate(plan.model, folder, plan.intervention, {})
        check_units(plan, site)
        check_prompts(plan, Prompter(plan.model, folder), site, context_length(folder))

    def basis(self, site: LanguageSite, featurizer: Featurizer | None, reference: Sequence[Pair]) -> Basis:
        if contrast := site.intervention.contrast:
            featurizer = _one_direction(self._mean_difference(contrast, site))
        elif token := site.intervention.embedding:
            embeddings = self.model.get_input_embeddings().weight
            if embeddings.shape[1] != site.width:
                raise PlanError("intervention.embedding: this model's embeddings are not as wide as its stream")
            # Embeddings share a large mean, which says nothing of this token.
            row = embeddings[self.prompter.answer("a", token, "intervention.embedding")]
            featurizer = _one_direction(row.float() - embeddings.mean(0, dtype=torch.float32))
        activations = torch.cat([stream for _, stream in self._reference(reference, site)])
        if not activations.isfinite().all():
            raise ExperimentError(f"the activations of {site.name} are not finite. Check the weights and precision.")
        ignores_mean = not site.units_per_layer and self._ignores_mean(reference[0][0], site)
        return Basis(site.width, self.device, featurizer, activations, ignores_mean, site.unit_width)

    def describe(self, site: LanguageSite, pair: Pair) -> dict[str, Any]:
        tokens = self.prompter.encode(pair[0])
        edited = set(site.edited(len(tokens)))
        return {
            "units": site.units_per_layer * len(site.modules),
            "units_per_layer": site.units_per_layer,
            "tokens": [(self.prompter.decode([token]), at in edited) for at, token in enumerate(tokens)],
        }

    def observe(self, pairs: Sequence[Pair], site: LanguageSite, see: Observer) -> None:
        for pair, (given, stream) in zip(pairs, self._reference(pairs, site), strict=True):
            if len(stream):
                see(pair, given, stream)

    def generate(self, pairs: Sequence[Pair], site: LanguageSite, edit: Edit) -> Generated:
        return self.with_logits(pairs, site, edit)[0]

    def batch(self, pairs: Sequence[Pair], site: LanguageSite) -> Batch:
        prompts = [torch.tensor(self.prompter.encode(prompt)) for prompt, _ in pairs]
        marks = [torch.zeros(len(one)).index_fill_(0, torch.tensor(site.edited(len(one))), 1) for one in prompts]
        tokens, attended, edited = (
            pad_sequence(rows, batch_first=True, padding_side="left")
            for rows in (prompts, [torch.ones_like(one) for one in prompts], marks)
        )
        new = (0, self.spec.new_tokens)
        draws = uniform(noise_keys(pairs), RESAMPLING_STEP, pad(attended, new, value=1).cumsum(1))
        parts = (tokens, attended, pad(edited, new, value=site.edits_new_tokens), draws)
        return Batch(*(part.to(self.device) for part in parts))

    def bytes_a_row(self, pairs: Sequence[Pair]) -> int:
        """Roughly, for the longest of these prompts."""
        config, size = self.model.config.get_text_config(), self.dtype.itemsize
        heads = getattr(config, "num_attention_heads", 1)
        depth = getattr(config, "head_dim", None) or config.hidden_size // heads
        cached = 2 * config.num_hidden_layers * (getattr(config, "num_key_value_heads", None) or heads) * depth
        length = max(len(self.prompter.encode(prompt)) for prompt, _ in pairs)
        cells = cached * (length + self.spec.new_tokens) + MLP_WIDTHS * config.hidden_size * length
        return int(size * cells + torch.float32.itemsize * LOGIT_COPIES * config.vocab_size)

    def sampler(self, pairs: Sequence[Pair], batch: Batch, arms: int, audited_steps: int) -> Sampler:
        keys, barred = noise_keys(pairs).repeat(arms).to(self.device), [] if self.may_end else self.ends
        sampler = Sampler(self.spec, keys, barred, keep_logits=bool(audited_steps or not self.spec.new_tokens))
        # An audit repeats each prompt's last token. With samples, one near-tie would part the two paths.
        sampler.forced = batch.tokens[:, -1:].repeat(arms, 1) if audited_steps else None
        return sampler

    def filled(self, tokens: Tensor) -> Tensor:
        """Once every text has ended, sampling stops short."""
        return pad(tokens, (0, self.spec.new_tokens - tokens.shape[1]), value=self.ends[0] if self.ends else 0)

    def with_logits(
        self, pairs: Sequence[Pair], site: LanguageSite, edit: Edit, audited_steps: int = 0
    ) -> tuple[Generated, list[Tensor]]:
        """Gives tokens, or logits if the plan samples none. An audit stops early, and gets each step's logits too."""
        batch = self.batch(pairs, site)
        arms, length, new_tokens = len(edit), batch.tokens.shape[1], self.spec.new_tokens
        sampler = self.sampler(pairs, batch, arms, audited_steps)

        def apply(columns: slice, given: Tensor, stream: Tensor) -> Tensor:
            # With a cache, a pass holds only the newest positions.
            end = length + sampler.steps
            newest = slice(end - stream.shape[1], end)
            return edited_stream(edit, batch.edited[:, newest], batch.draws[:, newest], columns, given, stream)

        with hooked(self.model, site, apply, lambda: sampler.steps):
            tokens = self.model.generate(
                input_ids=batch.tokens.repeat(arms, 1),
                attention_mask=batch.attended.repeat(arms, 1),
                max_new_tokens=max(1, min(new_tokens, audited_steps or new_tokens)),
                do_sample=False,
                use_cache=True,
                eos_token_id=self.ends if self.may_end else None,
                pad_token_id=self.ends[0] if self.may_end else None,
                logits_processor=transformers.LogitsProcessorList([sampler]),
            )[:, length:]
        return Generated(self.filled(tokens) if new_tokens else sampler.logits[0], sampler.finite), sampler.logits

    def text_of(self, tokens: list[int]) -> str:
        end = next((at for at, token in enumerate(tokens) if token in self.ends), len(tokens))
        return self.prompter.decode(tokens[:end])

    def _reference(self, pairs: Sequence[Pair], site: LanguageSite) -> list[tuple[Tensor, Tensor]]:
        """A knockout is replaced from the positions that it edits. Norms and densities are over every token."""
        if self._observed[0] != (key := (tuple(pairs), site.intervention.observed())):
            kept = []
            for given, stream in self._activations([prompt for prompt, _ in pairs], site):
                places = list(range(self.prompter.opening, len(stream)))
                if not site.intervention.has_strength and site.intervention.positions not in (
                    "all",
                    "prompt",
                    "generated",
                ):
                    places = site.edited(len(stream))
                kept.append((given[places], stream[places]))
            self._observed = (key, kept)
        return self._observed[1]

    def _mean_difference(self, contrast: Contrast, site: LanguageSite) -> Tensor:
        def mean(prompts: list[str]) -> Tensor:
            start = -1 if contrast.pool == "last" else self.prompter.opening
            return torch.stack([stream[start:].mean(0) for _, stream in self._activations(prompts, site)]).mean(0)

        return mean(contrast.positive) - mean(contrast.negative)

    def _activations(self, prompts: list[str], site: LanguageSite) -> Iterator[tuple[Tensor, Tensor]]:
        """Each prompt's input to the site and its stream there, as (position, width)."""
        encoded = [torch.tensor(self.prompter.encode(prompt)) for prompt in prompts]
        at_once = max(1, OBSERVED_TOKENS_AT_ONCE // max(map(len, encoded)))
        seen: list[tuple[Tensor, Tensor]] = []

        def keep(_: slice, given: Tensor, stream: Tensor) -> Tensor:
            seen.append((given, stream))
            return stream

        for start in range(0, len(encoded), at_once):
            rows = encoded[start : start + at_once]
            with hooked(self.model, site, keep, lambda: 1):
                # No token sees those after it, so padding on the right needs no mask.
                self._hidden(pad_sequence(rows, batch_first=True))
            given, stream = (torch.cat(parts, 2).float() for parts in zip(*seen, strict=True))
            seen.clear()
            yield from ((given[at, : len(row)], stream[at, : len(row)]) for at, row in enumerate(rows))

    def _ignores_mean(self, prompt: str, site: LanguageSite) -> bool:
        """Tried, not looked up: it depends on the kind of norm and on where each one stands."""
        signs = torch.ones(site.width)
        signs[::2] = -1
        shifts = torch.stack([0 * signs, signs.abs(), signs])[:, None].to(self.device)

        def shift(_: slice, __: Tensor, stream: Tensor) -> Tensor:
            return stream + (shifts * stream.float().std(2, keepdim=True)).to(stream.dtype)

        with hooked(self.model, site, shift, lambda: 1):
            plain, constant, varied = self._hidden(torch.tensor([self.prompter.encode(prompt)] * 3))[:, -1].float()
        return bool((constant - plain).norm() < IGNORED_SHARE * (varied - plain).norm())

    def _hidden(self, tokens: Tensor) -> Tensor:
        hidden: Tensor = self.model.base_model(input_ids=tokens.to(self.device), use_cache=False)[0]
        return hidden


def _in_float32(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """A linear layer in half precision whose result is not rounded to it."""
    if not weight.is_cuda:
        weight, bias = weight.float(), None if bias is None else bias.float()
        return lambda hidden: linear(hidden.float(), weight, bias)
    # cuBLAS has its fast kernels only for multiples of 8, which GPT-2's vocabulary is not.
    count = len(weight)
    padded = pad(weight, (0, 0, 0, -count % 8)) if count % 8 else weight

    def forward(hidden: Tensor) -> Tensor:
        logits = torch.mm(hidden.flatten(0, -2), padded.T, out_dtype=torch.float32)[:, :count]
        return torch.unflatten(logits if bias is None else logits + bias, 0, hidden.shape[:-1])

    return forward


def _one_direction(direction: Tensor) -> Featurizer:
    featurizer = Featurizer()
    featurizer.directions = direction[None].float()
    return featurizer
