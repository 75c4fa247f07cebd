"""Run a text model on many texts with no padding, so that no text's result depends on its neighbours."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

import torch
from torch import Tensor

from refute.base.errors import ExperimentError

TOKENS_AT_ONCE = 1024
Encoding = Mapping[str, Sequence[int]]


def in_batches(
    encodings: Sequence[Encoding], limit: float, device: torch.device, run: Callable[[dict[str, Tensor]], Tensor]
) -> Tensor:
    """`run` takes texts of one length, and gives a row for each. Equal texts are run once."""
    keys = [tuple(map(tuple, one.values())) for one in encodings]
    by_length: dict[int, dict[Hashable, Encoding]] = defaultdict(dict)
    for key, one in zip(keys, encodings, strict=True):
        by_length[len(one["input_ids"])][key] = one
    if (longest := max(by_length)) > limit:
        raise ExperimentError(
            f"a text is {longest:,} tokens long, and a model that judges it takes {limit:,}. "
            "Lower model.new_tokens, or choose another judge, in an amendment."
        )
    results: dict[Hashable, Tensor] = {}
    for length, group in by_length.items():
        members, at_once = list(group), max(1, TOKENS_AT_ONCE // max(length, 1))
        for start in range(0, len(members), at_once):
            chosen = members[start : start + at_once]
            inputs = {name: torch.tensor([group[key][name] for key in chosen], device=device) for name in encodings[0]}
            results |= zip(chosen, run(inputs).float(), strict=True)
    return torch.stack([results[key] for key in keys])
