"""Real SigLIP and OWL-ViT on real photographs, against scores and boxes from the stock models.

Three photographs by default, and all of them with REFUTE_ALL_PHOTOS=1.
"""

import csv
import os

import numpy as np
import pytest
from PIL import Image

from refute.base.pictures import encode_png
from refute.compute.session import Session
from refute.compute.settings import Settings
from refute.plan.images import ImagePlan
from refute.study.experiment import Unit
from refute.study.images import ImageExperiment
from tests.support import projects

PHOTOS = projects.SHARED / "photos"
pytestmark = [pytest.mark.download, pytest.mark.skipif(not PHOTOS.is_dir(), reason="the photographs are not here")]
# One overhangs the image, one has a square crop, and one was made by SDXL-Turbo.
FEW = ("bear_closed_1.jpg", "cat_closed_1.jpg", "sdxl_crocodile_open_1.jpg")
PLAN = {
    "format": 1,
    "statement": "The photographs are measured as the stock models measure them.",
    "images": {"manifest": "unused.csv", "origin": "Photographs."},
    "data": {"prompts": ["a", "b"], "seeds": [0]},
    "controls": {"count": 1},
    "measure": {
        "positive": "a photo of an animal with its mouth wide open",
        "negative": "a photo of an animal with its mouth closed",
        "crop_scale": 1.3,
    },
    "scorers": {
        "siglip": {
            "kind": "siglip",
            "repo": "google/siglip-so400m-patch14-384",
            "revision": "9fdffc58afc957d1a03a25b10dba0329ab15c2a3",
            "sha256": {"model.safetensors": "ea2abad2b7f8a9c1aa5e49a244d5d57ffa71c56f720c94bc5d240ef4d6e1d94a"},
        }
    },
    "detector": {
        "kind": "owl",
        "repo": "google/owlvit-base-patch32",
        "revision": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
        "queries": ["animal head", "animal face"],
        "threshold": 0.0,
    },
    "rules": projects.CROP_RULES | {"min_effect": {"siglip": 1.0}},
}


@pytest.mark.parametrize("path", ["fast", "stock"])
def test_boxes_agree_to_a_pixel_and_scores_to_a_hundredth(tmp_path, path):
    with (PHOTOS / "reference.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["file"] in FEW or os.environ.get("REFUTE_ALL_PHOTOS")]
    with Session(Settings(tmp_path), tmp_path) as session:
        images = [session.store.put_image(encode_png(np.asarray(Image.open(PHOTOS / row["file"])))) for row in rows]
        units = [Unit(row["file"], 0, {"baseline": image}) for row, image in zip(rows, images, strict=True)]
        experiment = ImageExperiment(session, ImagePlan(**PLAN), "photographs")
        if path == "fast":
            # As for generated images, which are all of one size too.
            experiment.batch, experiment.audit_images = 1, tuple(images[:1])
        columns = experiment.study_columns(units, "test")
        columns["whole"] = [score for (score,) in experiment.score("siglip", units, "test")]
    assert {entry.maker["path"] for *_, entry in experiment.ledger.used} == {path}
    compared = {"whole": "q_whole", "siglip": "q_crop", "area": "area", "box_score": "owl_score"}
    compared |= {"box_left": "box_x0", "box_top": "box_y0", "box_right": "box_x1", "box_bottom": "box_y1"}
    gaps = {
        ours: np.abs(np.array([row[theirs] for row in rows], float) - columns[ours]).max()
        for ours, theirs in compared.items()
    }
    print(f"largest differences over {len(rows)} photographs: {gaps}")
    assert max(gaps[f"box_{edge}"] for edge in ("left", "top", "right", "bottom")) <= 1
    assert max(gaps["whole"], gaps["siglip"]) <= 0.01
    assert max(gaps["area"], gaps["box_score"]) <= 0.001
