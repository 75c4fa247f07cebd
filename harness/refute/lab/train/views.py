"""Pictures as a scorer or detector will meet them: cropped, a little soft, and sometimes wrecked."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from refute.lab.train.fitting import Trainer
from refute.lab.world import Scene, head_boxes

BATCH = 256


class View(NamedTuple):
    pixels: Tensor  # resized and normalised
    scene: Scene
    box: Tensor  # the head's centre, width and height, as shares of the view
    intact: Tensor  # (views, 1): 0 where the face was scrambled


class Views:
    def __init__(self, trainer: Trainer, side: int, mean: list[float], std: list[float], cropped: float) -> None:
        self.scenes, self.pictures = trainer.pictures(100_000)
        self.boxes = head_boxes(self.scenes)
        self.side, self.cropped = side, cropped
        self.mean, self.std = torch.tensor([mean, std], device=trainer.device).view(2, 3, 1, 1)
        steps = (torch.arange(side, device=trainer.device) + 0.5) / side
        self.grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2)

    def sample(self) -> View:
        rows = torch.randint(len(self.pictures), (BATCH,))
        scene, box = self.scenes.take(rows), self.boxes[rows]
        centre = box[:, :2] + 0.012 * torch.randn(BATCH, 2)
        reach = 0.65 * scene.size[:, None] * (0.03 * torch.randn(BATCH, 1) + 0.015 * torch.randn(BATCH, 2)).exp()
        reach = reach + (torch.rand(BATCH, 1) >= self.cropped)
        start = (centre - reach).clamp(min=0)
        extent = (centre + reach).clamp(max=1) - start

        intact = (torch.rand(BATCH, 1) > 0.05).float()
        scramble = functional.interpolate(torch.randn(BATCH, 2, 8, 8), self.side, mode="bilinear")
        grid = start[:, None, None] + extent[:, None, None] * self.grid
        grid = grid + 0.25 * (1 - intact[:, None, None]) * scramble.permute(0, 2, 3, 1)

        pictures = self.pictures[rows] / 255
        blurred = functional.avg_pool2d(pictures, 3, 1, 1, count_include_pad=False)
        pictures = pictures.lerp(blurred, 0.6 * torch.rand(BATCH, 1, 1, 1) ** 2)
        pictures = pictures * (1 + 0.02 * torch.randn(BATCH, 3, 1, 1))
        pictures = pictures + 0.03 * torch.rand(BATCH, 1, 1, 1) * torch.randn_like(pictures)
        pixels = functional.grid_sample(pictures, 2 * grid - 1, "bicubic", "border", align_corners=False)
        box = torch.cat([(box[:, :2] - start) / extent, box[:, 2:] / extent], 1)
        return View((pixels.clamp(0, 1) - self.mean) / self.std, scene, box, intact)


def vision_config(side: int, patch: int, layers: int) -> dict[str, int]:
    """The settings of a transformers vision tower."""
    return {
        "image_size": side,
        "patch_size": patch,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
    }
