"""Replay a stage as one CUDA graph, where launching its kernels from Python would take longer than running them."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


class Graphed:
    """`function` must depend on nothing that changes but its arguments, which are tensors or constants.

    Each shape gets a graph. They share their memory, so each result is overwritten by the next call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._recorded: dict[object, tuple[list[Any], torch.cuda.CUDAGraph, Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        tensors = {at: one for at, one in enumerate(arguments) if isinstance(one, Tensor)}
        if not all(one.is_cuda for one in tensors.values()):
            return self.function(*arguments)
        shape = tuple(one.shape if at in tensors else one for at, one in enumerate(arguments))
        if shape not in self._recorded:
            self._recorded[shape] = self._record(
                [one.clone() if at in tensors else one for at, one in enumerate(arguments)]
            )
        else:
            for at, argument in tensors.items():
                self._recorded[shape][0][at].copy_(argument)
        _, graph, output = self._recorded[shape]
        graph.replay()
        return output

    @cached_property
    def _shared(self) -> dict[str, Any]:
        return {"pool": torch.cuda.graph_pool_handle(), "stream": torch.cuda.Stream()}

    def _record(self, inputs: list[Any]) -> tuple[list[Any], torch.cuda.CUDAGraph, Any]:
        # Blocks that were cached for other shapes seldom fit, and would stay reserved beside the new ones.
        torch.cuda.empty_cache()
        # Kernels are compiled and planned on their first call, which cannot be recorded.
        self.function(*inputs)
        graph = torch.cuda.CUDAGraph()
        # Other threads go on copying meanwhile.
        with torch.cuda.graph(graph, **self._shared, capture_error_mode="thread_local"):
            output = self.function(*inputs)
        return inputs, graph, output


def waits_for_device(function: Callable[[], object]) -> bool:
    """For a function that has been seen to run."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
        try:
            function()
        except RuntimeError:
            return True
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return False
