"""Run the examples of docs/examples."""

import csv
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from refute.base import usercode
from refute.base.files import sha256
from refute.base.pictures import decode_png
from refute.plan.sealing import open_sealed
from refute.plan.text_models import TextScorerSpec
from refute.receipts.store import Store
from tests.support import projects
from tests.support.shrunken import WIDTH

FOR_IMAGES = ["rules", "scorers", "detectors", "encoders"]


def example(name):
    return (Path(__file__).parents[3] / "docs/examples" / name).read_text()


def test_the_scorer_of_text_counts_what_it_says():
    source, fragment = example("judges.py"), example("judges.toml")
    spec = TextScorerSpec.model_validate(tomllib.loads(fragment)["scorers"]["exclamations"])
    scorer = usercode.load(spec.code, {"own/judges.py": source.encode()})(None, None)
    assert scorer.score(["Oh! No!", "Fine."], ["a", "b"]) == [2, 0]


def test_the_four_examples_make_one_study(models, refute, tmp_path):
    Path("own").mkdir()
    for name in FOR_IMAGES:
        Path(f"own/{name}.py").write_text(example(f"{name}.py"))
    Path("models/tied").mkdir(parents=True)
    weight = torch.randn(512, WIDTH, generator=torch.Generator().manual_seed(0))
    save_file({"weight": weight, "bias": torch.zeros(512)}, weights := Path("models/tied/sae.safetensors"))
    projects.write_plan(
        tmp_path, "c/_base", projects.crop_plan(models, scorers={"siglip": None}, rules={"min_effect_in_sd": None})
    )
    for at, fragment in enumerate(example(f"{name}.toml") for name in FOR_IMAGES):
        Path(f"prereg/c/_{at}.toml").write_text(fragment.replace("what sha256sum prints", sha256(weights.read_bytes())))
    projects.write_plan(tmp_path, "c/s", {"inherits": ["_base.toml", *(f"_{at}.toml" for at in range(4))]})
    refute("seal c")
    sealed = open_sealed(tmp_path, "c/s")
    assert sum(name.startswith("own/") for name in sealed.seal.files) == 4

    result = projects.run(sealed, models)
    rows = list(csv.DictReader(result.files["scores.csv"].splitlines()))
    image = decode_png(Store.of(tmp_path / "artifacts").read_image(rows[0]["image"]))
    assert (rows[0]["box_score"], rows[0]["area"]) == ("1.0", "1.0")
    assert float(rows[0]["darkness"]) == pytest.approx(100 - np.mean(image.convert("L")) / 2.55, abs=1e-3)
    patch = Image.new("RGB", (20, 10), "white")
    patch.paste("red", (3, 2, 9, 7))
    foreground = usercode.load(sealed.plan.detector.code, sealed.plan.files)(None, None)
    assert foreground.detect(patch, ["the subject"]) == [(3, 2, 9, 7, 1.0)]
    scores = np.array([float(row["darkness"]) for row in rows]).reshape(2, 2, -1).mean(1)
    found = {finding.check: finding for finding in result.judgement.findings}
    assert found["most_prompts", "darkness"].value == (scores[:, 1] > scores[:, 0]).mean()
    reference = result.evidence.steering.reference
    assert 100 < reference.l0 < 412 and reference.fvu > 0
