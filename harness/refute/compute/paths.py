"""What generating and measuring share: fixed batches, copies to the host, and the choice of path."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from refute.base.errors import ExperimentError
from refute.compute.gpus import free_memory, is_out_of_memory
from refute.compute.jobs import Model
from refute.fast import Unsupported
from refute.receipts import provenance
from refute.receipts.evidence import Difference, Maker


def copy_to_host(*tensors: Tensor) -> Callable[[], list[Any]]:
    """Start copying to the host. The result waits for these tensors alone, not for the device's later work."""
    if not tensors[0].is_cuda:
        arrays = [tensor.cpu().numpy() for tensor in tensors]
        return lambda: arrays
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    done = torch.cuda.Event(blocking=True)
    done.record()

    def wait() -> list[Any]:
        done.synchronize()
        return [copy.numpy() for copy in copies]

    return wait


def batches[Item](items: Sequence[Item], size: int) -> list[list[Item]]:
    """All of one size: the last is filled up with repeats."""
    padded = [*items, *[items[-1]] * (-len(items) % size)]
    return [padded[start : start + size] for start in range(0, len(padded), size)]


def require_finite(finite: Sequence[bool], labels: Sequence[str], what: str) -> None:
    for is_finite, label in zip(finite, labels, strict=False):
        if not is_finite:
            raise ExperimentError(
                f"{label}: {what} is not finite. Check the weights, the precision and the strength, "
                "or try --refute-stock."
            )


def _describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    # The number of threads changes the order of some sums, and so the last bits.
    return f"cpu x{torch.get_num_threads()}" if device.type == "cpu" else device.type


def choose_path[Fast](
    model: Model,
    device: torch.device,
    batch: int,
    dtypes: tuple[torch.dtype, torch.dtype],
    why_stock: str | None,
    trial: Callable[[], tuple[Fast, dict[str, Difference]]],
) -> tuple[Fast | None, Maker]:
    """Run `trial`, which builds the fast path and audits it. `dtypes` are the fast path's and the stock one's."""
    fast: Fast | None = None
    differences: dict[str, Difference] = {}
    if why_stock is None:
        try:
            fast, differences = trial()
        except Unsupported as cause:
            why_stock = str(cause)
        except ExperimentError:
            raise
        except Exception as cause:
            if is_out_of_memory(cause):
                # The audit holds both paths at once. The stock one alone may fit, at the same batch.
                why_stock = "the audit of the fast path ran out of memory"
            else:
                # Such as a GPU for which a kernel does not compile. Only the type is kept: messages hold paths.
                why_stock = f"the fast path raised {type(cause).__name__}"
                differences = {"ran": Difference(value=None, tolerance=0)}
            reason = str(cause).partition("\n")[0]
            print(f"refute: {model.section} takes the stock path, as {why_stock}. {reason}", file=sys.stderr)
        if not fast:
            free_memory(device)
    if fast and not all(difference.within_tolerance for difference in differences.values()):
        fast, why_stock = None, "the fast path was out of tolerance"
    return fast, Maker(
        model=model.section,
        device=_describe(device),
        precision=str(dtypes[fast is None]).removeprefix("torch."),
        batch=batch,
        path="fast" if fast else "stock",
        why_stock=why_stock,
        audit=differences,
        versions=provenance.environment(),
    )
