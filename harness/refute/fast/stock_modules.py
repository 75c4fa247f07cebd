"""Ways to speed a stock model up from outside, whatever its architecture."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


def twin_of(model: nn.Module) -> Any:
    """It shares the model's weights and nothing else, so the stock path stays as it is."""
    return copy.deepcopy(model, {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())})


def map_batches(function: Callable[[Tensor], Any], rows: int, arguments: Any) -> Any:
    """Apply it to each tensor among `arguments` that has a row for each member of the batch."""
    return tree_map_only(Tensor, lambda one: function(one) if one.ndim > 1 and len(one) == rows else one, arguments)


@contextmanager
def shared(blocks: Sequence[Any], kept: Tensor, sources: Tensor) -> Iterator[None]:
    """Run these blocks on the `kept` rows alone. Each row of the batch gets the result that `sources` names."""

    def forward(block: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_batches(lambda one: one[kept], len(sources), (args, kwargs))
        return tree_map_only(Tensor, lambda one: one[sources], type(block).forward(block, *args, **kwargs))

    own = [block.forward for block in blocks]
    for block in blocks:
        block.forward = partial(forward, block)
    try:
        yield
    finally:
        for block, function in zip(blocks, own, strict=True):
            block.forward = function
