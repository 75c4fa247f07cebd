"""The world's small language, and the scene that a prompt and its starting noise stand for."""

import random
from typing import NamedTuple

import torch
from torch import Tensor

from refute.lab.species import SPECIES
from refute.lab.world import Scene, posed

# For each field of `Scene` that words can set: the phrase for more of it, and for less.
CONCEPTS = {
    "mouth": ("with its mouth wide open", "with its mouth closed"),
    "eyes_shut": ("with its eyes closed", "with its eyes open"),
    "hat": ("wearing a hat", "without a hat"),
    "night": ("at night", "in daylight"),
}
OPENINGS = ("a photo of", "a picture of", "a drawing of", "")
CLOSE_UP = "a close-up photo of"
ANY_ANIMAL = "animal"


class Prompts(NamedTuple):
    texts: list[str]
    species: Tensor  # an index into SPECIES; one past its end for ANY_ANIMAL
    asked: Tensor  # (prompts, CONCEPTS): 1 for more, -1 for less, 0 if not mentioned
    close_up: Tensor


def random_prompts(count: int, *, any_animal: float = 0) -> Prompts:
    """Prompts to train on, of which the share `any_animal` name no species."""
    choose = random.Random(0)
    texts, rows = [], []
    for _ in range(count):
        species = len(SPECIES) if choose.random() < any_animal else choose.randrange(len(SPECIES))
        name = [*SPECIES, ANY_ANIMAL][species]
        [opening] = choose.choices([*OPENINGS, CLOSE_UP], weights=[12, 1, 1, 1, 4])
        article = choose.choice(["a", "an"]) if name[0] in "aeiou" else "a"
        asked = choose.choices([0, 1, -1], weights=[15, 3, 2], k=len(CONCEPTS))
        phrases = [pair[sign < 0] for pair, sign in zip(CONCEPTS.values(), asked, strict=True) if sign]
        choose.shuffle(phrases)
        texts.append(" ".join([opening, article, name, *phrases]).strip())
        rows.append([species, opening == CLOSE_UP, *asked])
    table = torch.tensor(rows)
    return Prompts(texts, table[:, 0], table[:, 2:].float(), table[:, 1].float())


class Director:
    """Turns prompts and noise into scenes. One seed poses each species differently."""

    def __init__(self, prompts: Prompts) -> None:
        self.prompts = prompts
        self.mixing = 0.9 * torch.nn.functional.normalize(torch.randn(4, 8), dim=0)
        self.phases = 2.4 * torch.rand(len(SPECIES), 8) - 1.2

    def scene(self, rows: Tensor, noise: Tensor) -> Scene:
        species = self.prompts.species[rows]
        standard_means = noise.mean((2, 3)) * noise.shape[-1]
        scene = posed(species, ((standard_means[:, :, None] * self.mixing).sum(1) + self.phases[species]).sin())
        mouth, eyes_shut, hat, night = self.prompts.asked[rows].unbind(1)
        return scene._replace(
            mouth=scene.mouth * (mouth >= 0) + 0.72 * (mouth > 0),
            size=scene.size * (0.17 * self.prompts.close_up[rows]).exp(),
            eyes_shut=eyes_shut.relu(),
            hat=hat.relu(),
            night=night.relu(),
        )
