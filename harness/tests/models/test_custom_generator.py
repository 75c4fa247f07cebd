"""The slider of docs/examples, and classes that break the interface."""

import csv
import shutil
import tomllib
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from refute.base.errors import ExperimentError, ModelError, PlanError, SealError
from refute.base.files import sha256
from refute.base.pictures import decode_png
from refute.models.arms import BASELINE, Arm
from refute.models.edits.addition import Addition
from refute.models.generators.custom import CustomGenerator
from refute.models.loading import Loading
from refute.plan.models import GeneratorSpec
from refute.plan.sealing import open_sealed
from refute.receipts.store import Store
from tests.models import helpers
from tests.support import projects

SLIDER, FRAGMENT = ((Path(__file__).parents[3] / f"docs/examples/slider.{kind}").read_text() for kind in ("py", "toml"))
LAYER = "up_blocks.1.attentions.2.proj_out"
# It paints the mean of its update, so only the claimed one brightens the image.
LAMP = """
import numpy as np
import torch
from PIL import Image

class Lamp:
    def __init__(self, folder, device, model):
        self.update, self.given = {"up": 1 + torch.rand(256, 3, generator=torch.Generator().manual_seed(0))}, []

    def generate(self, prompt, seed, update):
        self.given.append(update["up"])
        noise = np.random.default_rng([seed, *prompt.encode()]).uniform(60, 120, (32, 32, 3))
        return Image.fromarray((noise + 10 * float(update["up"].mean())).astype(np.uint8))

class Brightness:
    def __init__(self, folder, device):
        pass

    def similarity(self, image, texts):
        return [np.mean(image) / 255] + [0.0] * (len(texts) - 1)
"""
MODEL = {"kind": "custom", "code": "lamp.py:Lamp", "precision": "float32", "size": 32, "steps": 1, "guidance": 0.0}


def lamp_plan(root, models, source=LAMP, **changes):
    (root / "lamp.py").write_text(source)
    plan = projects.whole_image_plan(models, featurizer=None) | {"model": MODEL, "intervention": {"strength": 2.0}}
    return projects.merged(plan, changes)


@pytest.fixture
def slider(models, tmp_path):
    """The sealed study, and the change that its LoRA makes to one weight at scale 1."""
    shutil.copytree(models / "sdxl", tmp_path / "models/age/base")
    up, down = torch.randn(2, 16, 4, generator=torch.Generator().manual_seed(0)) / 2
    lora = {"lora_up.weight": up, "lora_down.weight": down.T.contiguous(), "alpha": torch.tensor(1.0)}
    file = tmp_path / "models/age/slider.safetensors"
    save_file({f"lora_unet_{LAYER.replace('.', '_')}.{name}": one for name, one in lora.items()}, file)
    (tmp_path / "own").mkdir()
    (tmp_path / "own/slider.py").write_text(SLIDER)
    projects.write_plan(tmp_path, "c/_base", projects.whole_image_plan(models))
    plan = tomllib.loads(FRAGMENT.replace("what sha256sum prints", sha256(file.read_bytes())))
    plan = projects.merged({"inherits": ["_base.toml"]} | plan, {"model": {"size": 32, "steps": 1}})
    return projects.seal_fully(tmp_path, "c/s", plan), up @ down.T / 4


def test_the_strength_is_the_loras_scale(models, tmp_path, slider):
    sealed, change = slider
    rows = list(csv.DictReader(projects.run(sealed, models).files["scores.csv"].splitlines()))
    assert len({row["image"] for row in rows}) == len(rows) == 20
    made = {row["arm"]: row["image"] for row in rows if (row["prompt"], row["seed"]) == ("a cat", "1")}
    pipeline = diffusers.DiffusionPipeline.from_pretrained(models / "sdxl", variant="fp16").to(torch.float32)
    settings = {"height": 32, "width": 32, "num_inference_steps": 1, "guidance_scale": 0.0}
    for arm in ("baseline", "target"):
        expected = pipeline("a cat", generator=torch.Generator().manual_seed(1), **settings).images[0]
        image = decode_png(Store.of(tmp_path / "artifacts").read_image(made[arm]))
        assert np.abs(np.array(image, float) - np.array(expected)).mean() < 0.01
        pipeline.unet.get_submodule(LAYER).weight.add_(2 * change)


@pytest.mark.parametrize("file", ["own/slider.py", "models/age/base/unet/config.json", "models/age/slider.safetensors"])
def test_the_code_the_base_model_and_the_lora_are_sealed(models, tmp_path, slider, file):
    with (tmp_path / file).open("ab") as changed:
        changed.write(b" ")
    with pytest.raises((SealError, ModelError), match=Path(file).name):
        projects.run(open_sealed(tmp_path, "c/s"), models)


def test_controls_differ_from_the_update_and_keep_its_singular_values():
    generator = CustomGenerator(GeneratorSpec(**MODEL), Loading(Path(), helpers.CPU, code={"lamp.py": LAMP.encode()}))
    claimed, basis = generator.own.update["up"], generator.basis(None, None, [])
    size = 2 * float(claimed.norm())
    arms = [BASELINE, Arm("target", size, 0), *(Arm("control", size, random=(0, at)) for at in (0, 1, 1))]
    generator.generate([("a dog", 0)], None, Addition.of(arms, basis, None))
    baseline, target, one, other, again = generator.own.given
    assert not baseline.any() and torch.equal(other, again)
    torch.testing.assert_close(target, 2 * claimed)
    torch.testing.assert_close(one.T @ one, target.T @ target)
    assert max(torch.cosine_similarity(one.flatten(), two.flatten(), 0).abs() for two in (target, other)) < 0.25


@pytest.mark.parametrize(("strength", "holds"), [(2.0, True), (-2.0, False)])
def test_the_rules_find_what_the_update_does(models, tmp_path, strength, holds):
    changes = {
        "intervention": {"strength": strength},
        "scorers": {"bright": {"kind": "custom", "code": "lamp.py:Brightness"}},
        "rules": {"min_effect": {"bright": 2.0}},
    }
    result = projects.run(projects.seal_fully(tmp_path, "c/s", lamp_plan(tmp_path, models, **changes)), models)
    found = {finding.check: finding for finding in result.judgement.findings}
    assert found["P1", "bright"].value == pytest.approx(strength * 15 / 2.55, rel=0.02)
    assert (found["P2", "bright"].outcome.name == "PASS") == holds


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[seed, *prompt.encode()]", "len(self.given)", "two baselines .* would not be paired"),
        ('update["up"].mean()', "sum(self.given).mean()", "two baselines .* would not be paired"),
        ("(32, 32, 3)", "(32, 16, 3)", r"gave \(16, 32\)"),
        ("Image.fromarray", "np.array", "gave ndarray"),
        ("(256, 3,", "(1,", "which has 1 and needs 16"),
        ("1 + torch.rand", "0 * torch.rand", "zero or not finite"),
        ("self.update,", "self.other,", "needs `update`"),
        ("astype(np.uint8)", "astype(np.uint8) * 0", "arm baseline: the image is not finite"),
    ],
)
def test_a_class_that_breaks_the_interface_gives_no_verdict(models, tmp_path, old, new, message):
    sealed = projects.seal_fully(tmp_path, "c/s", lamp_plan(tmp_path, models, LAMP.replace(old, new)))
    with pytest.raises((ModelError, ExperimentError), match=message):
        projects.run(sealed, models)


@pytest.mark.parametrize(
    ("source", "changes", "message"),
    [
        (LAMP.replace("def generate", "def make"), {}, "has no method generate"),
        (LAMP.replace("device, model", "device"), {}, r"must take \(folder, device, model\)"),
        (LAMP, {"intervention": {"site": "mid_block", "at_steps": [0]}}, "Remove intervention.site, .*at_steps"),
        (LAMP, {"intervention": {"mask": {"box": [0.0, 0.0, 0.5, 0.5]}}}, "Remove intervention.mask"),
        (LAMP, {"model": {"kind": None}}, "go together"),
    ],
    ids=["method", "arguments", "site", "mask", "kind"],
)
def test_sealing_refuses_what_a_custom_model_cannot_do(models, tmp_path, source, changes, message):
    with pytest.raises(PlanError, match=message):
        projects.seal_fully(tmp_path, "c/s", lamp_plan(tmp_path, models, source, **changes))
