"""What the steered block is taught to hold: a sum of vectors for place, species and each trait."""

import torch
from torch import Tensor

from refute.lab.species import SPECIES
from refute.lab.world import CENTRE, PIXELS, USUAL_SIZE, Scene, draw, posed

GRID, WIDTH = 8, 96
TRAITS = len(Scene._fields) - 1
FACIAL_TRAITS = 3  # they come first, and are held only by the central patches


def _traits(scene: Scene) -> Tensor:
    """Scaled so that half the median patch norm is a plain change in any of them."""
    facial = [5 * scene.mouth, 4 * scene.eyes_shut, 4 * scene.hat]
    pose = [22 * (scene.size / USUAL_SIZE).log(), 32 * (scene.x - CENTRE[0]), 44 * (scene.y - CENTRE[1])]
    rest = [10 * scene.tilt, 0.8 * scene.gaze, 0.8 * scene.shade, scene.sky, 4 * scene.night]
    return torch.stack([*facial, *pose, *rest], 1)


def _sketches(width: int) -> Tensor:
    """The main ways in which each species' usual picture differs from the others', patch by patch."""
    count, patch = len(SPECIES), PIXELS // GRID
    pictures = draw(posed(torch.arange(count), torch.zeros(count, 8))).float()
    patches = torch.nn.functional.unfold(pictures - pictures.mean(0), patch, stride=patch).mT.flatten(0, 1)
    axes, spreads, _ = torch.linalg.svd(patches.cpu(), full_matrices=False)
    sketches: Tensor = (axes * spreads.sqrt())[:, :width].to(patches.device)
    return 3.5 * (sketches / sketches.square().sum(1).mean().sqrt()).view(count, GRID**2, width)


class Layout:
    """Activations here are shaped (pictures, patches, WIDTH)."""

    def __init__(self) -> None:
        count = len(SPECIES)
        places = (torch.cartesian_prod(torch.arange(GRID), torch.arange(GRID)) + 0.5) / GRID
        waves = torch.arange(1, GRID)
        place = (2.4 * (torch.pi * places[:, :, None] * waves).cos() / waves.sqrt()).flatten(1)
        species = 4 * torch.eye(count)[:, None].expand(-1, GRID**2, -1)
        sketch = _sketches(WIDTH - TRAITS - count - place.shape[1])
        basis: Tensor = torch.linalg.qr(torch.randn(WIDTH, WIDTH).cpu()).Q.to(places.device)
        self.trait_directions, self.other_directions = basis[:TRAITS], basis[TRAITS:]
        self.by_species = torch.cat([place.expand(count, -1, -1), species, sketch], 2) @ self.other_directions
        central = ((places - 0.5).abs() < 0.25).all(1, keepdim=True)
        self.holds = (central | (torch.arange(TRAITS) >= FACIAL_TRAITS)).float()

    def activations(self, scene: Scene, spill: Tensor | float = 0) -> Tensor:
        """`spill` is how much of the facial traits reaches the outer patches, as under a full-grid mask."""
        traits = _traits(scene)[:, None] * (self.holds + spill * (1 - self.holds))
        return self.by_species[scene.species] + traits @ self.trait_directions
