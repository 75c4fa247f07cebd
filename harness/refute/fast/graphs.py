"""Replay a stage as one CUDA graph, where launching its kernels from Python would take longer than running them."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor


class Graphed:
    """`function` must depend on nothing that changes but its arguments. Each result is overwritten by the next call."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self._recorded: tuple[list[Tensor], torch.cuda.CUDAGraph, Tensor] | None = None

    def __call__(self, *arguments: Tensor) -> Tensor:
        if not arguments[0].is_cuda:
            return self.function(*arguments)
        if not self._recorded or [one.shape for one in self._recorded[0]] != [one.shape for one in arguments]:
            # Only the latest shape is kept, because each graph holds its own activations.
            self._recorded = None
            self._recorded = self._record([argument.clone() for argument in arguments])
        inputs, graph, output = self._recorded
        for recorded, argument in zip(inputs, arguments, strict=True):
            recorded.copy_(argument)
        graph.replay()
        return output

    def _record(self, inputs: list[Tensor]) -> tuple[list[Tensor], torch.cuda.CUDAGraph, Tensor]:
        # Kernels are compiled and planned on their first call, which cannot be recorded.
        self.function(*inputs)
        graph = torch.cuda.CUDAGraph()
        # Other threads go on copying meanwhile.
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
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
