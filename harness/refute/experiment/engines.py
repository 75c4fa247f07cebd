"""A loaded model, with its fast path if that passes the audit, and the jobs that it does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from refute.errors import ExperimentError
from refute.experiment import audit
from refute.experiment.jobs import (
    CODECS,
    Arm,
    Detect,
    Inputs,
    Measurement,
    Model,
    Output,
    Pending,
    Pictures,
    Render,
    Rig,
    Score,
    even_batch,
    stack_pngs,
)
from refute.fast import Unsupported
from refute.fast.layers import upload, working_dtype
from refute.fast.towers import FastOwl, FastScorer
from refute.models.detectors import Candidates, Detector, GroundingDino, Owl
from refute.models.featurizers.base import Featurizer
from refute.models.generator import Generator, Rendered
from refute.models.scorers import EmbeddingScorer, Scorer
from refute.models.sites import Steering, mask_weights, site_shape
from refute.pictures import Crop, decode_png, encode_png
from refute.receipts import provenance
from refute.receipts.evidence import Difference, Maker

Fast = TypeVar("Fast")
Item = TypeVar("Item")
# Left, top, right and bottom, as shares of the image: one wide crop, one tall and small.
AUDIT_CROPS = ((0.09, 0.21, 0.93, 0.87), (0.31, 0.13, 0.64, 0.58))


def download(*tensors: Tensor) -> Callable[[], list[Any]]:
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


def _batches(items: Sequence[Item], size: int) -> list[list[Item]]:
    """All of one size: the last is filled up with repeats."""
    padded = [*items, *[items[-1]] * (-len(items) % size)]
    return [padded[start : start + size] for start in range(0, len(padded), size)]


def _require_finite(finite: Sequence[bool], labels: Sequence[str], what: str) -> None:
    for is_finite, label in zip(finite, labels, strict=False):
        if not is_finite:
            raise ExperimentError(
                f"{label}: {what} is not finite. Check the weights, the precision and the strength, "
                "or try --refute-stock."
            )


def choose_path(
    model: Model,
    device: torch.device,
    batch: int,
    dtypes: tuple[torch.dtype, torch.dtype],
    why_stock: str | None,
    trial: Callable[[], tuple[Fast, audit.Audit]],
) -> tuple[Fast | None, Maker]:
    """Run `trial`, which builds the fast path and audits it. `dtypes` are the fast path's and the stock one's."""
    fast: Fast | None = None
    differences: audit.Audit = {}
    if why_stock is None:
        try:
            fast, differences = trial()
        except Unsupported as cause:
            why_stock = str(cause)
        except (ExperimentError, torch.OutOfMemoryError):
            raise
        except Exception as cause:
            # Such as a GPU for which a kernel does not compile. Only the type is kept: messages hold paths.
            why_stock = f"the fast path raised {type(cause).__name__}"
            differences = {"ran": Difference(value=None, tolerance=0)}
    if fast and not all(difference.within_tolerance for difference in differences.values()):
        fast, why_stock = None, "the fast path was out of tolerance"
    return fast, Maker(
        model=model.section,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        precision=str(dtypes[fast is None]).removeprefix("torch."),
        batch=batch,
        path="fast" if fast else "stock",
        why_stock=why_stock,
        audit=differences,
        versions=provenance.environment(),
    )


class Painter:
    """Makes images."""

    def __init__(self, generator: Generator, why_stock: str | None) -> None:
        self.generator, self.why_stock = generator, why_stock
        self._fast: Any = None
        self._paths: dict[tuple[str, int], tuple[Any, Maker]] = {}
        self._steerings: tuple[object, list[Steering]] = (None, [])

    def prepare(self, job: Render, featurizer: Featurizer) -> None:
        if self._steerings[0] != (job.rig.identity, job.arms):
            distinct = list(dict.fromkeys(_effects(job.arms)))
            batches = _batches(distinct, even_batch(len(distinct), self.generator.spec.batch))
            steerings = [self.steering(job.rig, batch, featurizer) for batch in batches]
            self._steerings = ((job.rig.identity, job.arms), steerings)
        first = self._steerings[1][0]
        # Each batch shape is audited: a kernel can be right at one and wrong at another.
        if (shape := (job.rig.identity, len(first.deltas))) not in self._paths:
            dtypes, trial = (self.generator.dtype,) * 2, partial(self._trial, job.rig, first)
            self._paths[shape] = choose_path(
                job.rig.generator, self.generator.device, shape[1], dtypes, self.why_stock, trial
            )

    def start(self, job: Render) -> Pending:
        steerings = self._steerings[1]
        fast, maker = self._paths[job.rig.identity, len(steerings[0].deltas)]
        parts = [(fast or self.generator).render(job.prompt, job.seed, steering) for steering in steerings]
        wait = download(*(torch.cat(part) for part in zip(*parts, strict=True)))
        # Arms that add the same thing are made once, so a zero-strength arm is its baseline, bit for bit.
        effects = _effects(job.arms)
        made_at = {effect: at for at, effect in enumerate(dict.fromkeys(effects))}
        order = [made_at[effect] for effect in effects]

        def finish() -> Output:
            pixels, finite = wait()
            labels = [f"{job.prompt!r}, seed {job.seed}, arm {arm.name}" for arm in job.arms]
            _require_finite(finite[order], labels, "the image")
            return Output(None, maker, tuple(CODECS.map(encode_png, (pixels[at] for at in order))))

        return finish

    def steering(self, rig: Rig, arms: Sequence[Arm], featurizer: Featurizer) -> Steering:
        width, side = site_shape(self.generator.pipeline.unet, rig.site, self.generator.latent_side)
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
        mask = mask_weights(rig.mask, rig.mask_image, side)
        return Steering(rig.site, deltas.to(self.generator.device), mask.to(self.generator.device), rig.at_steps)

    def _trial(self, rig: Rig, steering: Steering) -> tuple[Any, audit.Audit]:
        from refute.fast.generator import FastGenerator

        self._fast = self._fast or FastGenerator(self.generator)
        self._fast.check_site(rig.site)
        count = len(steering.deltas)
        chosen = sorted({0, min(1, count - 1), count - 1})
        few = Steering(steering.site, steering.deltas[chosen], steering.mask, steering.at_steps)
        stock = self.generator.render(*rig.audit_pair, few)
        fast = Rendered(*(part[chosen] for part in self._fast.render(*rig.audit_pair, steering)))
        return self._fast, audit.compare_images(fast, stock, self.generator.dtype)


def _effects(arms: Sequence[Arm]) -> list[Arm]:
    return [arm._replace(name="") if arm.magnitude else Arm("") for arm in arms]


class _Meter:
    """Measures images, in batches of one fixed size on the fast path and one at a time on the stock one."""

    def __init__(self, job: Measurement, device: torch.device) -> None:
        self.device, self.batch = device, job.batch or 1

    def _upload(self, pictures: Pictures) -> list[Tensor]:
        stack = upload(stack_pngs(pictures.pngs) if pictures.stack is None else pictures.stack, self.device)
        filler = stack[-1:].expand(-len(stack) % self.batch, -1, -1, -1)
        return list((torch.cat([stack, filler]) if len(filler) else stack).split(self.batch))


class ScoreMeter(_Meter):
    def __init__(self, scorer: Scorer, job: Score, inputs: Inputs, device: torch.device, why_stock: str | None) -> None:
        super().__init__(job, device)
        self.scorer = scorer
        dtypes, trial = (working_dtype(device), scorer.dtype), partial(self._trial, job, inputs.audit)
        self.fast, self.maker = choose_path(job.model, device, self.batch, dtypes, why_stock, trial)
        if self.fast and isinstance(scorer, EmbeddingScorer):
            scorer.drop_vision()

    def start(self, job: Score, inputs: Inputs) -> Pending:
        wait = download(self._points(self.fast, inputs.pictures, job.crops, job.texts, job.prompts))

        def finish() -> Output:
            (points,) = wait()
            _require_finite(np.isfinite(points).all(1).tolist(), job.labels, f"the score of {job.model.section}")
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
        texts = [*pair, *dict.fromkeys(prompts or ())]
        if fast:
            images = self._upload(pictures)
            whole = Crop(0, 0, images[0].shape[2], images[0].shape[1])
            batches = zip(images, _batches([crop or whole for crop in crops], self.batch), strict=True)
            parts = [fast.similarity(batch, cut if any(crops) else None, texts) for batch, cut in batches]
            cosines = torch.cat(parts)[: len(crops)]
        else:
            cut_out = (decode_png(png).crop(crop) for png, crop in zip(pictures.pngs, crops, strict=True))
            cosines = torch.stack([self.scorer.similarity(image, texts) for image in cut_out])
        points = [cosines[:, :1] - cosines[:, 1:2]]
        if prompts:
            points.append(cosines.gather(1, upload([[texts.index(prompt)] for prompt in prompts], cosines.device)))
        return 100 * torch.cat(points, 1)

    def _trial(self, job: Score, samples: Pictures) -> tuple[FastScorer, audit.Audit]:
        fast = FastScorer(self.scorer)
        size = decode_png(samples.pngs[0]).size * 2
        odd = [Crop(*(round(share * side) for share, side in zip(shares, size, strict=True))) for shares in AUDIT_CROPS]
        crops = [[None, *odd][at % (len(odd) + 1)] for at in range(len(samples.pngs))]
        # Likeness to the negative text stands in for a subject: it shows an error that the difference cancels.
        arguments = (samples, crops, job.texts, [job.texts[1]] * len(crops))
        return fast, audit.compare_scores(self._points(fast, *arguments), self._points(None, *arguments))


class BoxMeter(_Meter):
    def __init__(
        self, detector: Detector, job: Detect, inputs: Inputs, device: torch.device, why_stock: str | None
    ) -> None:
        super().__init__(job, device)
        dtypes, trial = (working_dtype(device), torch.float32), partial(self._trial, detector, inputs.audit)
        self.fast, self.maker = choose_path(job.model, device, self.batch, dtypes, why_stock, trial)
        self.detector = detector

    def start(self, job: Detect, inputs: Inputs) -> Pending:
        pngs = inputs.pictures.pngs
        if self.fast:
            found = [self.fast.detect(batch) for batch in self._upload(inputs.pictures)]
        else:
            found = [self.detector.detect(decode_png(png)) for png in pngs]
        wait = download(torch.cat([part.best() for part in found]), torch.cat([part.finite for part in found]))

        def finish() -> Output:
            boxes, finite = wait()
            _require_finite(finite, job.labels, f"a box or logit of the {job.model.section}")
            rows = zip(boxes.tolist(), pngs, strict=False)
            return Output([[*box, *decode_png(png).size] for box, png in rows], self.maker)

        return finish

    def _trial(self, detector: Detector, samples: Pictures) -> tuple[Any, audit.Audit]:
        fast: Any
        if isinstance(detector, Owl):
            fast = FastOwl(detector, decode_png(samples.pngs[0]).width)
        elif isinstance(detector, GroundingDino):
            from refute.fast.grounding_dino import FastGroundingDino

            fast = FastGroundingDino(detector)
        else:
            raise Unsupported("a custom detector has no fast path")
        parts = [fast.detect(batch) for batch in self._upload(samples)]
        found = Candidates(*(torch.cat(part) for part in zip(*parts, strict=True)))
        return fast, audit.compare_boxes(found, [detector.detect(decode_png(png)) for png in samples.pngs])
