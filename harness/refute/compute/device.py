"""One device and the models that are loaded on it."""

import socket
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from refute.base.errors import ExperimentError, ModelError
from refute.base.files import sha256
from refute.compute.generation import Generation
from refute.compute.gpus import find_device, free_memory, is_out_of_memory, require_kernels
from refute.compute.jobs import FindSiblings, Generate, Inputs, Job, Measurement, Model, Observe, Output, Pending, Setup
from refute.compute.paths import choose_path
from refute.compute.pixels import Pictures, PixelCache
from refute.compute.reference import observe, siblings
from refute.compute.settings import Settings
from refute.compute.startup import stage_of
from refute.models.edits import Basis
from refute.models.featurizers import load_featurizer
from refute.models.library import Library
from refute.models.loading import Loading
from refute.models.registry import implementation
from refute.plan.models import FeaturizerSpec


class DeviceWorker:
    def __init__(self, settings: Settings, library: Library) -> None:
        self.settings, self.library, self.device = settings, library, find_device(settings)
        require_kernels(self.device)
        # Loading and auditing, which steady-state figures leave out.
        self.setup_seconds = 0.0
        self.jobs_at_once = 1
        self._loaded: dict[tuple[str, int | None], Any] = {}
        self._located: tuple[str, Any, Basis] | None = None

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
            with torch.no_grad(), torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
                began = time.perf_counter()
                start = self._prepare(job, inputs)
                self.setup_seconds += time.perf_counter() - began
                return start()
        except RuntimeError as cause:
            if not is_out_of_memory(cause):
                raise
            raise ExperimentError(
                f"{self.device} ran out of memory. Finished work is stored: free the GPU and run the same command "
                "again. The batch is not made smaller, as that would change results. An amendment can lower"
                " model.batch."
            ) from None

    def keep_only(self, models: Collection[Model]) -> None:
        wanted = {model.identity for model in models}
        kept = {key: loaded for key, loaded in self._loaded.items() if key[0] in wanted}
        if len(kept) < len(self._loaded):
            self._loaded, self._located = kept, None
            free_memory(self.device)

    def _prepare(self, job: Job, inputs: Inputs | None) -> Callable[[], Pending]:
        if isinstance(job, Observe | FindSiblings):
            return partial(self._observe, job, *self._set_up(job.setup))
        if isinstance(job, Generate):
            generation, site, basis = self._set_up(job.setup)
            generation.prepare(job, site, basis)
            return partial(generation.start, job)
        (model,), batch, why_stock = job.models, None, self._why_stock
        if isinstance(job, Measurement) and (batch := job.batch) is None:
            why_stock = "existing images may be of any size"
        spec = model.spec

        def build(loading: Loading) -> Any:
            return stage_of(spec)(implementation(spec)(spec, loading), job, inputs, self.device, why_stock)

        return partial(self._load(model, batch, build).start, job, inputs)

    @property
    def _why_stock(self) -> str | None:
        return "--refute-stock was given" if self.settings.stock else None

    def _set_up(self, setup: Setup) -> tuple[Generation, Any, Basis]:
        spec = setup.generator.spec

        def build(loading: Loading) -> Any:
            return stage_of(spec)(implementation(spec)(spec, loading), self._why_stock)

        generation = self._load(setup.generator, None, build)
        if not self._located or self._located[0] != setup.identity:
            generator = generation.generator
            site = generator.locate(spec, generator.folder, setup.intervention, setup.files).to(self.device)
            featurizer, reads = None, "output"
            if setup.featurizer and isinstance(sae := setup.featurizer.spec, FeaturizerSpec):
                featurizer = self._load(setup.featurizer, None, partial(load_featurizer, sae, width=site.width))
                reads = sae.reading
            basis = replace(generator.basis(site, featurizer, setup.reference), reads=reads)
            if masks := setup.intervention.member_masks:
                each = map(setup.intervention.with_mask, masks)
                grids = [generator.locate(spec, generator.folder, one, setup.files).mask.flatten() for one in each]
                basis = replace(basis, member_masks=torch.stack(grids, 1).to(self.device))
            self._located = (setup.identity, site, basis)
        return generation, *self._located[1:]

    def _observe(self, job: Observe | FindSiblings, generation: Generation, site: Any, basis: Basis) -> Pending:
        generator = generation.generator
        if isinstance(job, FindSiblings):
            value = siblings(basis, job.feature, job.cosine)
        else:
            value = observe(generator, basis, site, job.pairs, weighted=job.weighted)
        why_stock, dtypes = "reference activations are always taken the stock way", (generator.dtype,) * 2
        _, maker = choose_path(job.setup.generator, self.device, 1, dtypes, why_stock, lambda: (None, {}))
        return lambda: Output(value, maker)

    def _load(self, model: Model, batch: int | None, build: Callable[[Loading], Any]) -> Any:
        key = (model.identity, batch)
        if key not in self._loaded:
            self._loaded = {other: loaded for other, loaded in self._loaded.items() if other[0] != key[0]}
            folder, weights = self.library.fetch(model.spec)
            if weights.files != model.weights.files:
                raise ModelError(f"{model.spec.label}: the files in {folder} are not the ones that this run began with")
            # An audit holds its model twice, which is when a study needs the most memory.
            for generation in (one for one in self._loaded.values() if isinstance(one, Generation)):
                generation.release()
            free_memory(self.device)
            self._loaded[key] = build(Loading(folder, self.device, self.settings.rehearse, model.code))
            free_memory(self.device)
        return self._loaded[key]
