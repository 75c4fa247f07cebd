"""One device and the models that are loaded on it."""

import gc
import socket
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from refute.base.errors import ExperimentError, ModelError
from refute.base.files import sha256
from refute.compute.image_generation import ImageGeneration
from refute.compute.image_scoring import Detecting, ImageScoring
from refute.compute.jobs import Detect, Inputs, Job, Model, Observe, Output, Pending, Render, Score, Setup
from refute.compute.paths import choose_path
from refute.compute.pixels import Pictures, PixelCache
from refute.compute.reference import observe
from refute.compute.settings import Settings
from refute.compute.startup import find_device
from refute.models.detectors import DETECTORS
from refute.models.featurizers import load_featurizer
from refute.models.featurizers.base import Featurizer
from refute.models.generators.unet import Generator
from refute.models.library import Library
from refute.models.loading import Loading, quieten_libraries
from refute.models.scorers import SCORERS
from refute.models.sites import site_shape
from refute.plan.models import DetectorSpec, FeaturizerSpec, GeneratorSpec, ScorerSpec


class DeviceWorker:
    def __init__(self, settings: Settings, library: Library) -> None:
        quieten_libraries()
        self.settings, self.library, self.device = settings, library, find_device(settings)
        # Loading and auditing, which steady-state figures leave out.
        self.setup_seconds = 0.0
        self.jobs_at_once = 1
        self._engines: dict[tuple[str, int | None], Any] = {}

    @property
    def name(self) -> str:
        """The same for every process that uses this device, however each numbers it."""
        if self.device.type == "cuda":
            return f"cuda-{torch.cuda.get_device_properties(self.device).uuid}"
        return f"{self.device.type}-{sha256(socket.gethostname().encode())[:12]}"

    @property
    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_reserved(self.device) if self.device.type == "cuda" else 0

    def load(self, job: Job, cache: PixelCache) -> Inputs | None:
        inputs = job.load(cache, decode=True)
        if not inputs or self.device.type != "cuda" or isinstance(stack := inputs.pictures.data, list):
            return inputs
        with torch.cuda.device(self.device):
            pinned = torch.empty(stack.shape, dtype=torch.uint8, pin_memory=True)
        pinned.numpy()[:] = stack
        return inputs._replace(pictures=Pictures(stack, pinned))

    def start(self, job: Job, inputs: Inputs | None) -> Pending:
        try:
            with (
                torch.no_grad(),
                torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext(),
            ):
                began = time.perf_counter()
                start = self._prepare(job, inputs)
                self.setup_seconds += time.perf_counter() - began
                return start()
        except torch.OutOfMemoryError:
            raise ExperimentError(
                f"{self.device} ran out of memory. Finished work is stored: free the GPU and run the same command "
                "again. The batch is not made smaller, as that would change pixels; an amendment can lower model.batch."
            ) from None

    def keep_only(self, models: Collection[Model]) -> None:
        wanted = {model.identity for model in models}
        kept = {key: engine for key, engine in self._engines.items() if key[0] in wanted}
        if len(kept) < len(self._engines):
            self._engines = kept
            self._free_memory()

    def _free_memory(self) -> None:
        if self.device.type != "cpu":
            gc.collect()
            torch.accelerator.empty_cache()

    def _prepare(self, job: Job, inputs: Inputs | None) -> Callable[[], Pending]:
        if isinstance(job, Observe):
            return partial(self._observe, job, *self._setup(job.setup))
        if isinstance(job, Render):
            generation, featurizer = self._setup(job.setup)
            generation.prepare(job, featurizer)
            return partial(generation.start, job)
        assert isinstance(job, Detect | Score) and inputs is not None
        spec = job.model.spec
        why_stock = "existing images may be of any size" if job.batch is None else self._why_stock

        def build(loading: Loading) -> Detecting | ImageScoring:
            if isinstance(job, Detect) and isinstance(spec, DetectorSpec):
                return Detecting(DETECTORS[spec.kind](spec, loading), job, inputs, self.device, why_stock)
            assert isinstance(job, Score) and isinstance(spec, ScorerSpec)
            return ImageScoring(SCORERS[spec.kind](spec, loading), job, inputs, self.device, why_stock)

        return partial(self._engine(job.model, job.batch, build).start, job, inputs)

    @property
    def _why_stock(self) -> str | None:
        return "--refute-stock was given" if self.settings.stock else None

    def _setup(self, setup: Setup) -> tuple[ImageGeneration, Featurizer]:
        spec, sae = setup.generator.spec, setup.featurizer.spec
        assert isinstance(spec, GeneratorSpec) and isinstance(sae, FeaturizerSpec)
        generation = self._engine(
            setup.generator, None, lambda loading: ImageGeneration(Generator(spec, loading), self._why_stock)
        )

        def build(loading: Loading) -> Featurizer:
            generator = generation.generator
            return load_featurizer(
                sae, loading, site_shape(generator.pipeline.unet, setup.site, generator.latent_side)[0]
            )

        return generation, self._engine(setup.featurizer, None, build)

    def _observe(self, job: Observe, generation: ImageGeneration, featurizer: Featurizer) -> Pending:
        spec, generator = job.setup.featurizer.spec, generation.generator
        assert isinstance(spec, FeaturizerSpec)
        value = observe(generator, featurizer, job.setup.site, job.pairs, difference=spec.reads_difference)
        why_stock = "reference activations are always taken the stock way"
        _, maker = choose_path(
            job.setup.generator, self.device, 1, (generator.dtype,) * 2, why_stock, lambda: (None, {})
        )
        return lambda: Output(value, maker)

    def _engine(self, model: Model, batch: int | None, build: Callable[[Loading], Any]) -> Any:
        key = (model.identity, batch)
        if key not in self._engines:
            self._engines = {other: engine for other, engine in self._engines.items() if other[0] != key[0]}
            folder, weights = self.library.fetch(model.spec)
            if weights.files != model.weights.files:
                raise ModelError(f"{model.spec.label}: the files in {folder} are not the ones that this run began with")
            self._free_memory()
            self._engines[key] = build(Loading(folder, self.device, self.settings.rehearse, model.code))
            self._free_memory()
        return self._engines[key]
