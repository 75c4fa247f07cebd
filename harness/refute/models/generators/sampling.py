"""Choose tokens with noise that is a function of the prompt, the seed, the step and the token, and of nothing else.

So every arm gets the same random numbers, in any batch and on any device. The largest of logit plus Gumbel noise
is an exact sample from the softmax.
"""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor

from refute.models.generators import Pair
from refute.plan.text_models import LanguageModelSpec

# SplitMix64's constants (Steele, Lea and Flood, 2014), as signed integers, whose products wrap around.
GAMMA, FIRST, SECOND = (n - 2**64 for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
# With the half that is added, these still fit a float32 exactly, so no draw is 0 or 1.
BITS = 23
# Logits are searched for their largest in runs of this many.
RUN = 64


def noise_keys(pairs: Sequence[Pair]) -> Tensor:
    digests = (hashlib.sha256(f"{seed}\0{prompt}".encode()).digest() for prompt, seed in pairs)
    return torch.tensor([int.from_bytes(digest[:8], signed=True) for digest in digests])


def uniform(keys: Tensor, step: int, items: Tensor) -> Tensor:
    """In (0, 1). `keys` is (row,) and `items` is (row, item)."""
    state = keys[:, None] + (items + step * 2**32) * GAMMA
    state = (state ^ _shifted(state, 30)) * FIRST
    state = (state ^ _shifted(state, 27)) * SECOND
    return (_shifted(state ^ _shifted(state, 31), 64 - BITS).float() + 0.5) / (1 << BITS)


def _shifted(state: Tensor, bits: int) -> Tensor:
    """As for unsigned integers."""
    return (state >> bits) & ((1 << 64 - bits) - 1)


def top(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `topk`, which would read a large vocabulary several times. They lie in the runs whose own largest lead."""
    runs = logits.shape[1] // RUN
    if runs < 4 * count:
        return logits.topk(min(count, logits.shape[1]))
    leading = logits[:, : runs * RUN].view(-1, runs, RUN).amax(2).topk(count, sorted=False).indices
    inside = (leading[:, :, None] * RUN + torch.arange(RUN, device=logits.device)).flatten(1)
    rest = torch.arange(runs * RUN, logits.shape[1], device=logits.device).expand(len(logits), -1)
    candidates = torch.cat([inside, rest], 1)
    best, places = logits.gather(1, candidates).topk(count)
    return best, candidates.gather(1, places)


class Sampler:
    """A logits processor for a greedy `generate`: it makes the sampled token the largest."""

    def __init__(self, spec: LanguageModelSpec, keys: Tensor, barred: list[int], *, keep_logits: bool) -> None:
        self.spec, self.keys, self.barred, self.keep_logits = spec, keys, barred, keep_logits
        self.steps = 0
        # (row, 1): tokens to take in place of samples.
        self.forced: Tensor | None = None
        self.logits: list[Tensor] = []
        self.finite = torch.ones_like(keys, dtype=torch.bool)

    def __call__(self, _: Tensor, logits: Tensor) -> Tensor:
        return logits.scatter_(1, self.choose(logits), torch.inf)

    def choose(self, logits: Tensor) -> Tensor:
        """The next tokens, as (row, 1)."""
        spec = self.spec
        if self.keep_logits:
            self.logits.append(logits.clone())
        for token in self.barred:
            logits[:, token].fill_(-torch.inf)
        most = (spec.top_k or logits.shape[1]) if spec.is_random else 1
        best, tokens = top(logits, most)
        # A NaN sorts first.
        self.finite &= best[:, 0].isfinite()
        best = best / (spec.temperature or 1)
        if spec.top_p < 1:
            shares = best.softmax(1)
            best = best.masked_fill(shares.cumsum(1) - shares >= spec.top_p, -torch.inf)
        gumbel = -(-uniform(self.keys, self.steps, tokens).log()).log()
        self.steps += 1
        sampled = tokens.gather(1, (best + gumbel).argmax(1, keepdim=True))
        return sampled if self.forced is None else self.forced
