"""Draw the lab's pictures for the docs, from the sealed claims.

python -m refute.lab.figures
"""

from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from refute.lab.species import TEST
from refute.lab.stock import Generator
from refute.lab.world import PIXELS

ANIMALS = ["dog", "lion", "fox", "rabbit", "frog", "tiger"]
CELL, GAP, MARGIN = 2 * PIXELS, 4, 116


def sheet(rows: list[tuple[str, Tensor]]) -> Image.Image:
    """Rows of uint8 images, each with its label to the left."""
    step, columns = CELL + GAP, len(rows[0][1])
    margin = MARGIN if rows[0][0] else 0
    page = Image.new("RGB", (margin + columns * step + GAP, len(rows) * step + GAP), "white")
    for row, (label, images) in enumerate(rows):
        place = (margin / 2, (row + 0.5) * step)
        ImageDraw.Draw(page).text(place, label, "#222", ImageFont.load_default(18), anchor="mm")
        for column, image in enumerate(images):
            cell = Image.fromarray(image.permute(1, 2, 0).numpy()).resize((CELL, CELL), Image.Resampling.LANCZOS)
            page.paste(cell, (margin + GAP + column * step, GAP + row * step))
    return page


def main() -> None:
    generator, folder = Generator(), Path("docs/images")
    pairs = [(f"a photo of a {animal}", 3) for animal in ANIMALS]
    rows = {"baseline": torch.cat([generator.baseline(*pair) for pair in pairs])}
    for claim in ("lab_mouth", "lab_zoom", "lab_null"):
        rows[claim] = generator.as_claimed(Path.cwd(), claim, pairs)
    sheet(list(rows.items())).save(folder / "lab_claims.png")
    sheet([("baseline", rows["baseline"]), ("steered", rows["lab_mouth"])]).save(folder / "lab_mouth.png")
    everyone = torch.cat([generator.baseline(f"a photo of a {name}", seed % 5) for seed, name in enumerate(TEST)])
    sheet([("", half) for half in everyone.chunk(2)]).save(folder / "lab_species.png")


if __name__ == "__main__":
    main()
