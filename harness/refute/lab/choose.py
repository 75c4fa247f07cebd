"""Choose the lab claims' features with the pixel reader, on calibration prompts only.

python -m refute.lab.choose
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import typer
from torch import Tensor

from refute.lab import WEIGHTS
from refute.lab.reader import Change, change
from refute.lab.species import CALIBRATION
from refute.lab.stock import MASKS, Generator

STRENGTH = 0.5
SHORTLIST = 10
PAIRS = [(f"a photo of a {animal}", seed) for animal in CALIBRATION for seed in range(5)]


class Wanted(NamedTuple):
    mask: str
    merit: Callable[[Change], Tensor]


CLAIMS = {
    "lab_mouth": Wanted("central", lambda by: by.mouth - 2 * by.log_area.abs()),
    "lab_zoom": Wanted("full", lambda by: by.log_area - 2 * by.mouth.abs()),
    "lab_null": Wanted("full", lambda by: by.pixels - by.mouth.abs() - by.log_area.abs()),
}


def main(weights: Path = WEIGHTS, device: str = "cpu") -> None:
    """Try every feature on one image, then print the best for each claim over all 25."""
    generator = Generator(weights, device)
    magnitude = STRENGTH * generator.median_norm(PAIRS)

    def effects(features: Tensor, mask: str, pairs: list[tuple[str, int]]) -> Change:
        changes = [
            change(generator.baseline(*pair), generator.steered(*pair, features, magnitude, MASKS[mask]))
            for pair in pairs
        ]
        return Change(*(torch.stack(values).mean(0) for values in zip(*changes, strict=True)))

    def best_first(wanted: Wanted, changes: Change) -> Tensor:
        return wanted.merit(changes).nan_to_num(-torch.inf).argsort(descending=True)

    every_feature = torch.arange(len(generator.directions))
    first_look = {mask: effects(every_feature, mask, PAIRS[:1]) for mask in MASKS}
    for claim, wanted in CLAIMS.items():
        shortlist = best_first(wanted, first_look[wanted.mask])[:SHORTLIST]
        changes = effects(shortlist, wanted.mask, PAIRS)
        print(f"{claim}: {wanted.mask} mask, strength {STRENGTH}, magnitude {magnitude:.2f}")
        for row in best_first(wanted, changes)[:3]:
            print(
                f"  feature {shortlist[row]:4}: mouth {changes.mouth[row]:+.3f}, "
                f"face area x{changes.log_area[row].exp():.3f}, pixels {changes.pixels[row]:.3f}"
            )


if __name__ == "__main__":
    typer.run(main)
