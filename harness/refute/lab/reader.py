"""The pixel reader: the lab's ground truth, from colour and geometry alone, with nothing learned."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from refute.lab.world import CHEEK, MOUTH_DEPTH, MOUTH_HALF_WIDTH, head_coordinates


class Reading(NamedTuple):
    """One value per image, in the units of `Scene`. All are NaN where the image shows no pair of cheeks."""

    mouth: Tensor
    size: Tensor
    x: Tensor
    y: Tensor


def read(images: Tensor) -> Reading:
    """Measure square uint8 images, shaped (images, 3, side, side)."""
    if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[1:3] != (3, images.shape[3]):
        raise ValueError(f"Expected uint8 images shaped (n, 3, side, side), got {images.dtype} {[*images.shape]}")
    side = images.shape[3]
    red, green, blue = images.float().unbind(1)
    steps = (torch.arange(side, device=images.device) + 0.5) / side
    places = torch.complex(*torch.meshgrid(steps, steps, indexing="xy"))

    # Only the cheeks are magenta. They fix the head's place, size and tilt.
    magenta = ((torch.minimum(red, blue) - green - 15) / 25).clamp(0, 1)

    def average(values: Tensor, weights: Tensor) -> Tensor:
        return (values * weights).sum((1, 2), keepdim=True) / weights.sum((1, 2), keepdim=True)

    on_left = places.real < average(places.real, magenta)
    left, right = average(places, magenta * on_left), average(places, magenta * ~on_left)
    radius = (right - left) / (2 * CHEEK.x)  # its angle is the tilt
    centre = ((left + right) / 2 - 1j * CHEEK.y * radius).flatten()
    size = 2 * radius.abs().flatten()
    scatter = average((places - torch.where(on_left, left, right)).abs(), magenta).flatten()
    found = scatter < CHEEK.half_width * size / 2

    # Within the muzzle, only the inside of the mouth is red.
    across, down = head_coordinates(centre.real, centre.imag, size, radius.angle(), side)
    muzzle = torch.hypot(across / 0.44, (down - 0.58) / 0.37)[:, 0] < 1
    redness = ((red - green - 40) / 85).clamp(0, 1)
    area = (redness * muzzle).sum((1, 2)) / (side * size / 2) ** 2
    mouth = area / (math.pi / 2 * MOUTH_HALF_WIDTH * MOUTH_DEPTH)
    return Reading(*(value.where(found, math.nan) for value in (mouth, size, centre.real, centre.imag)))


class Change(NamedTuple):
    """What steering did to each image."""

    mouth: Tensor
    log_area: Tensor
    pixels: Tensor  # the mean absolute difference, where 1 is black to white


def change(baseline: Tensor, steered: Tensor) -> Change:
    """`baseline` has one image for each steered one, or one for them all."""
    before, after = read(baseline), read(steered)
    pixels = (steered / 255 - baseline / 255).abs().mean((1, 2, 3))
    return Change(after.mouth - before.mouth, 2 * (after.size / before.size).log(), pixels)
