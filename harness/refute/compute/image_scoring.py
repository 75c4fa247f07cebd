"""Score images and find boxes, along the fast path if that passes the audit."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refute.base.pictures import Crop
from refute.compute import audit
from refute.compute.jobs import Detect, Inputs, Measurement, Output, Pending, Score
from refute.compute.paths import batches, choose_path, copy_to_host, require_finite
from refute.compute.pixels import Pictures
from refute.fast import Unsupported
from refute.fast.layers import upload, working_dtype
from refute.fast.towers import FastOwl, FastScorer
from refute.models.detectors import Detector, GroundingDino, Owl
from refute.models.scorers import Scorer
from refute.models.scorers.images import EmbeddingScorer, to_points

# Left, top, right and bottom, as shares of the image: one wide crop, one tall and small.
AUDIT_CROPS = ((0.09, 0.21, 0.93, 0.87), (0.31, 0.13, 0.64, 0.58))


class _Batched:
    """Measures images, in batches of one fixed size on the fast path and one at a time on the stock one."""

    def __init__(self, job: Measurement, device: torch.device) -> None:
        self.device, self.batch = device, job.batch or 1

    def _upload(self, pictures: Pictures) -> list[Tensor]:
        stack = upload(pictures.stack() if pictures.pinned is None else pictures.pinned, self.device)
        filler = stack[-1:].expand(-len(stack) % self.batch, -1, -1, -1)
        return list((torch.cat([stack, filler]) if len(filler) else stack).split(self.batch))


class ImageScoring(_Batched):
    def __init__(self, scorer: Scorer, job: Score, inputs: Inputs, device: torch.device, why_stock: str | None) -> None:
        super().__init__(job, device)
        self.scorer = scorer
        dtypes, trial = (working_dtype(device), scorer.dtype), partial(self._trial, job, inputs.audit)
        self.fast, self.maker = choose_path(job.model, device, self.batch, dtypes, why_stock, trial)
        if self.fast and isinstance(scorer, EmbeddingScorer):
            scorer.drop_vision()

    def start(self, job: Score, inputs: Inputs) -> Pending:
        wait = copy_to_host(self._points(self.fast, inputs.pictures, job.crops, job.texts, job.prompts))

        def finish() -> Output:
            (points,) = wait()
            require_finite(np.isfinite(points).all(1).tolist(), job.labels, f"the score of {job.model.section}")
            return Output(points.tolist(), self.maker)

        return finish

    def _points(
        self,
        fast: FastScorer | None,
        pictures: Pictures,
        crops: Sequence[Crop | None],
        pair: tuple[str, str],
        prompts: Sequence[str] | None,
    ) -> Tensor:
        """(image, 1) scores, or (image, 2) with the subject."""
        if not fast:
            return self.scorer.score([one.crop(crop) for one, crop in zip(pictures, crops, strict=True)], pair, prompts)
        texts, images = [*pair, *dict.fromkeys(prompts or ())], self._upload(pictures)
        whole = Crop(0, 0, images[0].shape[2], images[0].shape[1])
        groups = zip(images, batches([crop or whole for crop in crops], self.batch), strict=True)
        parts = [fast.similarity(batch, cut if any(crops) else None, texts) for batch, cut in groups]
        return to_points(torch.cat(parts)[: len(crops)], texts, prompts)

    def _trial(self, job: Score, samples: Pictures) -> tuple[FastScorer, audit.Audit]:
        fast = FastScorer(self.scorer)
        size = samples.sizes()[0] * 2
        odd = [Crop(*(round(share * side) for share, side in zip(shares, size, strict=True))) for shares in AUDIT_CROPS]
        crops = [[None, *odd][at % (len(odd) + 1)] for at in range(len(samples.data))]
        # Likeness to the negative text stands in for a subject: it shows an error that the difference cancels.
        arguments = (samples, crops, job.texts, [job.texts[1]] * len(crops))
        return fast, audit.compare_scores(self._points(fast, *arguments), self._points(None, *arguments))


class Detecting(_Batched):
    def __init__(
        self, detector: Detector, job: Detect, inputs: Inputs, device: torch.device, why_stock: str | None
    ) -> None:
        super().__init__(job, device)
        dtypes, trial = (working_dtype(device), torch.float32), partial(self._trial, detector, inputs.audit)
        self.fast, self.maker = choose_path(job.model, device, self.batch, dtypes, why_stock, trial)
        self.detector = detector

    def start(self, job: Detect, inputs: Inputs) -> Pending:
        sizes = inputs.pictures.sizes()
        if self.fast:
            found = [self.fast.detect(batch) for batch in self._upload(inputs.pictures)]
        else:
            found = [self.detector.detect(image) for image in inputs.pictures]
        wait = copy_to_host(torch.cat([part.best() for part in found]), torch.cat([part.finite for part in found]))

        def finish() -> Output:
            boxes, finite = wait()
            require_finite(finite, job.labels, f"a box or logit of the {job.model.section}")
            rows = zip(boxes.tolist(), sizes, strict=False)
            return Output([[*box, *size] for box, size in rows], self.maker)

        return finish

    def _trial(self, detector: Detector, samples: Pictures) -> tuple[Any, audit.Audit]:
        images = self._upload(samples)[0]
        compared = list(samples)[: self.batch]
        if isinstance(detector, Owl):
            owl = FastOwl(detector, images.shape[2])
            return owl, audit.compare_boxes(owl.detect(images), [detector.detect(image) for image in compared])
        if isinstance(detector, GroundingDino):
            from refute.fast.grounding_dino import FastGroundingDino

            dino = FastGroundingDino(detector)
            return dino, audit.compare_grounding(dino, images, compared)
        raise Unsupported("a custom detector has no fast path")
