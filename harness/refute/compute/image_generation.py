"""Make images, along the fast path if that passes the audit."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from refute.base.errors import ExperimentError
from refute.base.pictures import encode_png
from refute.compute import audit
from refute.compute.jobs import (
    Arm,
    Output,
    Pending,
    Render,
    Setup,
    even_batch,
)
from refute.compute.paths import batches, choose_path, download, require_finite
from refute.compute.pixels import CODECS
from refute.models.featurizers.base import Featurizer
from refute.models.generators.unet import Generator, Rendered
from refute.models.sites import Steering, mask_weights, site_shape
from refute.receipts.evidence import Maker


class ImageGeneration:
    """Makes images."""

    def __init__(self, generator: Generator, why_stock: str | None) -> None:
        self.generator, self.why_stock = generator, why_stock
        self._fast: Any = None
        self._paths: dict[tuple[str, int], tuple[Any, Maker]] = {}
        self._steerings: tuple[object, list[Steering]] = (None, [])

    def prepare(self, job: Render, featurizer: Featurizer) -> None:
        if self._steerings[0] != (job.setup.identity, job.arms):
            distinct = list(dict.fromkeys(_effects(job.arms)))
            groups = batches(distinct, even_batch(len(distinct), self.generator.spec.batch))
            steerings = [self.steering(job.setup, batch, featurizer) for batch in groups]
            self._steerings = ((job.setup.identity, job.arms), steerings)
        first = self._steerings[1][0]
        # Each batch shape is audited: a kernel can be right at one and wrong at another.
        if (shape := (job.setup.identity, len(first.deltas))) not in self._paths:
            dtypes, trial = (self.generator.dtype,) * 2, partial(self._trial, job.setup, first)
            self._paths[shape] = choose_path(
                job.setup.generator, self.generator.device, shape[1], dtypes, self.why_stock, trial
            )

    def start(self, job: Render) -> Pending:
        steerings = self._steerings[1]
        fast, maker = self._paths[job.setup.identity, len(steerings[0].deltas)]
        parts = [(fast or self.generator).render(job.prompt, job.seed, steering) for steering in steerings]
        wait = download(*(torch.cat(part) for part in zip(*parts, strict=True)))
        # Arms that add the same thing are made once, so a zero-strength arm is its baseline, bit for bit.
        effects = _effects(job.arms)
        made_at = {effect: at for at, effect in enumerate(dict.fromkeys(effects))}
        order = [made_at[effect] for effect in effects]

        def finish() -> Output:
            pixels, finite = wait()
            labels = [f"{job.prompt!r}, seed {job.seed}, arm {arm.name}" for arm in job.arms]
            require_finite(finite[order], labels, "the image")
            images = tuple(pixels[at] for at in order)
            return Output(None, maker, tuple(CODECS.map(encode_png, images)), images)

        return finish

    def steering(self, setup: Setup, arms: Sequence[Arm], featurizer: Featurizer) -> Steering:
        width, side = site_shape(self.generator.pipeline.unet, setup.site, self.generator.latent_side)
        deltas = torch.zeros(len(arms), width)
        for row, arm in zip(deltas, arms, strict=True):
            if arm.feature is not None:
                direction = featurizer.directions[arm.feature].cpu().double()
            elif arm.random is not None:
                direction = torch.from_numpy(np.random.default_rng(arm.random).standard_normal(width))
            else:
                continue
            if not 0 < direction.norm() < torch.inf:
                raise ExperimentError(f"feature {arm.feature} has no direction: its norm is {direction.norm()}")
            row.copy_(arm.magnitude * direction / direction.norm())
        mask = mask_weights(setup.mask, setup.mask_image, side)
        return Steering(setup.site, deltas.to(self.generator.device), mask.to(self.generator.device), setup.at_steps)

    def _trial(self, setup: Setup, steering: Steering) -> tuple[Any, audit.Audit]:
        from refute.fast.generator import FastGenerator

        self._fast = self._fast or FastGenerator(self.generator)
        self._fast.check_site(setup.site)
        count = len(steering.deltas)
        chosen = sorted({0, min(1, count - 1), count - 1})
        few = Steering(steering.site, steering.deltas[chosen], steering.mask, steering.at_steps)
        stock = self.generator.render(*setup.audit_pair, few)
        fast = Rendered(*(part[chosen] for part in self._fast.render(*setup.audit_pair, steering)))
        return self._fast, audit.compare_images(fast, stock, self.generator.dtype)


def _effects(arms: Sequence[Arm]) -> list[Arm]:
    return [arm._replace(name="") if arm.magnitude else Arm("") for arm in arms]
