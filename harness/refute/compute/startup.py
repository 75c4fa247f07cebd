"""Find the device and import the model libraries, which takes longer than many a study."""

from __future__ import annotations

import gc
import importlib
import os
import sys
import threading
from typing import TYPE_CHECKING

from refute.base.errors import ExperimentError
from refute.compute.settings import Settings

if TYPE_CHECKING:
    import torch

HEAVY_MODULES = ("refute.compute.device", "refute.compute.preflight", "open_clip", "diffusers.models.unets")


def find_device(settings: Settings) -> torch.device:
    import torch

    advice = "Run it on a machine that has one, or pass --refute-device cpu, which is very slow for a large model."
    if settings.device == "mps" and not torch.backends.mps.is_available():
        raise ExperimentError(f"no GPU: torch finds no MPS device. {advice}")
    if settings.device_type != "cuda":
        return torch.device(settings.device)
    if not torch.cuda.is_available():
        raise ExperimentError(f"no GPU: this study needs a CUDA device, and torch finds none. {advice}")
    count, index = torch.cuda.device_count(), settings.device.partition(":")[2]
    if index and int(index) >= count:
        raise ExperimentError(f"--refute-device {settings.device}: choose from cuda:0 to cuda:{count - 1}")
    return torch.device("cuda", int(index) if index else settings.worker % count)


def start_libraries(settings: Settings) -> None:
    if all(name in sys.modules for name in HEAVY_MODULES):
        return
    # By default torch's threads spin for long between operations. Beside any other busy process, or our own PNG
    # threads, each then waits on the other's time slice, and small models run twenty times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # The imports make millions of objects that never die. Collections would search them again and again.
    collecting = gc.isenabled()
    gc.disable()
    try:
        device = find_device(settings)
        waking = threading.Thread(target=_wake, args=(device,))
        waking.start()
        for name in HEAVY_MODULES:
            importlib.import_module(name)
        waking.join()
        gc.freeze()
    finally:
        if collecting:
            gc.enable()


def _wake(device: torch.device) -> None:
    """A GPU's own libraries load on first use, which needs no interpreter lock."""
    import torch

    if device.type == "cuda":
        x = torch.zeros(1, 8, 8, 8, device=device, dtype=torch.float16)
        torch.nn.functional.linear(torch.nn.functional.conv2d(x, x[:, :, :3, :3], padding=1), x[0, 0], x[0, 0, 0])
