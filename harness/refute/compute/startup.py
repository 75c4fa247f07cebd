"""Find the device and import the model libraries, which takes longer than many a study."""

from __future__ import annotations

import gc
import importlib
import os
import sys
import threading
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from refute.base.errors import ExperimentError
from refute.compute.settings import Settings
from refute.plan.models import DetectorSpec, GeneratorSpec, ScorerSpec, Source
from refute.plan.text_models import FluencySpec, LanguageModelSpec, TextScorerSpec, TopicSpec

if TYPE_CHECKING:
    import torch

# What runs each kind of model in batches, and audits its fast path.
STAGES: dict[type[Source], str] = {
    GeneratorSpec: "image_generation:ImageGeneration",
    LanguageModelSpec: "text_generation:TextGeneration",
    **dict.fromkeys((TextScorerSpec, TopicSpec, FluencySpec), "text_scoring:TextScoring"),
    ScorerSpec: "image_scoring:ImageScoring",
    DetectorSpec: "image_scoring:Detecting",
}


def stage_of(spec: Source) -> Any:
    return resolve_name(f"refute.compute.{STAGES[type(spec)]}")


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


def start_libraries(settings: Settings, models: Iterable[Source]) -> None:
    if "refute.compute.preflight" in sys.modules:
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
        importlib.import_module("refute.compute.preflight")
        for spec in models:
            if type(spec) in STAGES:
                stage_of(spec)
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
