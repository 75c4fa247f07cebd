"""Import the model libraries, which takes longer than many a study, while the GPU loads its own."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pkgutil import resolve_name
from typing import Any

from refute.compute.settings import Settings
from refute.plan.models import DetectorSpec, GeneratorSpec, ScorerSpec, Source
from refute.plan.text_models import FluencySpec, LanguageModelSpec, TextScorerSpec, TopicSpec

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
        from refute.compute.gpus import find_device, warm_up

        with ThreadPoolExecutor(1) as pool:
            # This only saves time. Another process may have the GPU now, so faults count once the session takes it.
            pool.submit(warm_up, find_device(settings))
            importlib.import_module("refute.compute.preflight")
            for spec in models:
                if type(spec) in STAGES:
                    stage_of(spec)
        gc.freeze()
        # Triton prints a page of leaks if its objects outlive the interpreter.
        atexit.register(gc.unfreeze)
    finally:
        if collecting:
            gc.enable()
