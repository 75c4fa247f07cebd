"""Projects that get any verdict on demand, through the whole product.

Each image is one colour: red is its score, green its subject and blue the side of its box. The plan's own
scorer and detector read them back.
"""

import numpy as np
from PIL import Image

from tests.support import projects

PROMPTS = [f"a photo of animal {number}" for number in range(8)]
SEEDS = [0, 1]
ARMS = ["baseline", "target", "planted", "random_1", "random_2", "random_3"]
READERS = """
class Colour:
    def __init__(self, folder, device):
        pass

    def similarity(self, image, texts):
        red, green, _ = image.getpixel((0, 0))
        return [red / 1000, 0] + [green / 1000] * (len(texts) - 2)

    def detect(self, image, queries):
        side = image.getpixel((0, 0))[2] / 255 * image.width
        return [(0, 0, side, side, 0.9)] if side else []


class Blind(Colour):
    def similarity(self, image, texts):
        return [image.getpixel((0, 0))[1] / 1000] + [0] * (len(texts) - 1)
"""
MODULE = """import pytest

from pytest_refute import {base}

{marks}
class Test{name}({base}):
    plan = "{study}"
"""
COLOUR = {"kind": "custom", "code": "readers.py:Colour"}
BLIND = {"kind": "custom", "code": "readers.py:Blind"}


def paint(folder, target, planted, undetected):
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    rows = ["prompt,seed,arm,file"]
    for pair, (prompt, seed) in enumerate((prompt, seed) for prompt in PROMPTS for seed in SEEDS):
        for arm in ARMS:
            red = 100 + 10 * {"target": target, "planted": planted}.get(arm, 0) + rng.integers(-3, 4)
            blue = 0 if arm == "target" and pair % 2 == 0 and pair < 2 * undetected else rng.integers(125, 135)
            colour = (int(red), int(rng.integers(200, 204)), int(blue))
            Image.new("RGB", (16, 16), colour).save(folder / f"{pair}_{arm}.png")
            rows.append(f"{prompt},{seed},{arm},{pair}_{arm}.png")
    (folder / "manifest.csv").write_text("\n".join(rows))


def add_study(root, study, *, crops=False, target=4, planted=0, undetected=0, gpu=False, seal=projects.seal, **changes):
    """Paint, plan, seal and write the test module. `target` and `planted` are effects, in score points."""
    claim, name = study.split("/")
    paint(root / "images" / study, target, planted, undetected)
    (root / "readers.py").write_text(READERS)
    plan = {
        "format": 1,
        "statement": "The target is redder.",
        "images": {"manifest": f"images/{study}/manifest.csv", "origin": "Painted by a test."},
        "data": {"prompts": PROMPTS, "seeds": SEEDS},
        "controls": {"count": 3},
        "measure": projects.TEXTS,
        "scorers": {"clip": COLOUR},
        "rules": projects.CROP_RULES if crops else projects.WHOLE_IMAGE_RULES,
    }
    if crops:
        detector = COLOUR | {"queries": ["head"], "threshold": 0.5}
        plan = projects.merged(plan, {"detector": detector, "measure": {"crop_scale": 1.3}})
    folder = root / "claims" / claim
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "__init__.py").touch()
    base, marks = "CropStudy" if crops else "WholeImageStudy", "pytestmark = pytest.mark.gpu\n" * gpu
    (folder / f"test_{name}.py").write_text(MODULE.format(base=base, marks=marks, name=name.title(), study=study))
    return seal(root, study, projects.merged(plan, changes))
