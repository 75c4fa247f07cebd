"""The schedulers that are accepted, and which passes of the UNet make up each of their steps. It needs no torch."""

import json
from collections.abc import Collection
from pathlib import Path

from refute.base import limits
from refute.base.errors import ModelError
from refute.base.files import decode, read_bytes

PNDM = "PNDMScheduler"
# These correct each step but the last with a second pass.
TWO_PASSES = ("HeunDiscreteScheduler", "KDPM2AncestralDiscreteScheduler", "KDPM2DiscreteScheduler")
# Each draws any noise from the generator that it is given for an image, so every arm gets the same.
# DPMSolverSDEScheduler does not: it draws one Brownian path for the whole batch.
ACCEPTED = (
    "DDIMParallelScheduler",
    "DDIMScheduler",
    "DDPMParallelScheduler",
    "DDPMScheduler",
    "DEISMultistepScheduler",
    "DPMSolverMultistepScheduler",
    "DPMSolverSinglestepScheduler",
    "EDMDPMSolverMultistepScheduler",
    "EDMEulerScheduler",
    "EulerAncestralDiscreteScheduler",
    "EulerDiscreteScheduler",
    "LCMScheduler",
    "LMSDiscreteScheduler",
    "SASolverScheduler",
    "TCDScheduler",
    "UniPCMultistepScheduler",
    PNDM,
    *TWO_PASSES,
)


def scheduler_name(folder: Path) -> str:
    entry = _field(folder / "model_index.json", "scheduler")
    name = entry[-1] if isinstance(entry, list) and entry else entry
    if name not in ACCEPTED:
        raise ModelError(
            f"{folder} has the scheduler {name}, which is not known to give every arm the same noise. "
            f"Save the model with one of {', '.join(sorted(ACCEPTED))}."
        )
    return str(name)


def steered_passes(folder: Path, steps: int, at_steps: Collection[int]) -> tuple[bool, ...]:
    """For each pass of the UNet, whether it belongs to one of `at_steps`."""
    name, passes = scheduler_name(folder), [1] * steps
    if name in TWO_PASSES:
        passes[:-1] = [2] * (steps - 1)
    elif name == PNDM and steps > 1:
        # It starts with one of Heun's steps, or else with three of Runge and Kutta's.
        start = [2] if _field(folder / "scheduler/scheduler_config.json", "skip_prk_steps") else [4, 4, 4]
        passes[: len(start)] = start
    return tuple(step in at_steps for step, count in enumerate(passes) for _ in range(count))


def _field(path: Path, name: str) -> object:
    try:
        return dict(json.loads(decode(read_bytes(path, limits.PLAN_BYTES, ModelError), path, ModelError))).get(name)
    except (ValueError, TypeError) as cause:
        raise ModelError(f"cannot load {path}: {cause}") from None
