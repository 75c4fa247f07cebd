"""Crop, resize and normalise a batch on the device, as Pillow and the stock processors do one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from PIL.Image import Resampling
from torch import Tensor

from refute.base.pictures import Crop
from refute.fast import require
from refute.fast.layers import upload


@dataclass(frozen=True)
class Preprocessor:
    side: int
    resample: int
    mean: Sequence[float]
    std: Sequence[float]
    # Scale the short side and take the centre, where False squashes.
    keeps_aspect: bool = False
    # The stock resize's. Pillow and torchvision round to bytes after each axis, and torchvision its weights too.
    arithmetic: Literal["pillow", "torchvision", "float"] = "pillow"

    @classmethod
    def like(cls, processor: Any, *, rounds: bool = True) -> Self:
        """A transformers processor's work on square images, or on any image if it squashes."""
        size = processor.size
        side = size.height or min(size.shortest_edge, size.longest_edge or size.shortest_edge)
        require(size.height == size.width, "a square input")
        require(processor.do_resize and processor.do_rescale and processor.do_normalize, "the usual processing")
        require(not getattr(processor, "do_center_crop", False), "no centre crop")
        return cls(
            side,
            int(processor.resample),
            processor.image_mean,
            processor.image_std,
            arithmetic="torchvision" if rounds else "float",
        )

    def __post_init__(self) -> None:
        require(self.resample in (Resampling.BILINEAR, Resampling.BICUBIC), "bilinear or bicubic resizing")

    def __call__(self, images: Tensor, crops: Sequence[Crop] | None = None) -> Tensor:
        """From (image, height, width, 3) bytes. Each axis is one product, so crops of all sizes share a batch."""
        _, height, width, _ = images.shape
        exact = torch.float32 if images.device.type == "mps" else torch.float64
        spans = torch.tensor([self._spans(crop) for crop in crops or [Crop(0, 0, width, height)]], dtype=exact)
        spans = upload(spans, images.device)
        across, down = self._weights(spans[:, 0], width), self._weights(spans[:, 1], height)
        pixels = images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        pixels = self._round(pixels.flatten(1, 2) @ across.mT).unflatten(1, (3, height))
        pixels = self._round(down[:, None] @ pixels)
        mean, std = upload([list(self.mean), list(self.std)], images.device)[:, :, None, None]
        return torch.addcmul(-mean / std, pixels, 1 / (255 * std))

    def _spans(self, crop: Crop) -> list[list[float]]:
        """For each axis: first pixel, length, source pixels per output pixel, output pixels skipped."""
        lengths = (crop.right - crop.left, crop.bottom - crop.top)
        spans = []
        for start, length in zip(crop[:2], lengths, strict=True):
            resized = int(self.side * length / min(lengths)) if self.keeps_aspect else self.side
            spans.append([start, length, length / resized, round((resized - self.side) / 2)])
        return spans

    def _weights(self, spans: Tensor, size: int) -> Tensor:
        """(image, output pixel, source pixel)."""
        start, length, step, skipped = spans[:, :, None, None].unbind(1)
        source = torch.arange(size, device=spans.device) + 0.5 - start
        centres = (torch.arange(self.side, device=spans.device)[:, None] + skipped + 0.5) * step
        # Shrinking widens the filter: that is the antialiasing.
        x = ((source - centres) / step.clamp(min=1)).abs()
        if self.resample == Resampling.BICUBIC:
            weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2))
        else:
            weights = (1 - x).clamp(min=0)
        weights = weights * ((source > 0) & (source < length))
        weights = weights / weights.sum(-1, keepdim=True)
        if self.arithmetic == "torchvision":
            # It holds them in 16 bits, with as many fractional ones as the largest allows.
            unit = 2 ** (torch.log2((2**15 - 0.5) / weights.amax((1, 2), keepdim=True)).ceil() - 1)
            weights = (weights.abs() * unit + 0.5).floor().copysign(weights) / unit
        return weights.float()

    def _round(self, pixels: Tensor) -> Tensor:
        return pixels.add_(0.5).floor_().clamp_(0, 255) if self.arithmetic != "float" else pixels
