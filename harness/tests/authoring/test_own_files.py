"""`refute new` on the user's own files, wherever they are."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from refute.authoring.linking import Links
from refute.base.errors import TableError
from refute.base.tabular import Row
from tests.authoring.test_new import SITE, WEIGHTS, plan_of
from tests.support import painted


@pytest.fixture
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("alice")


def assert_no_leak(home):
    for path in Path("prereg").rglob("*.*"):
        assert home.name.encode() not in path.read_bytes(), path
    assert Path("_linked/hat/.gitignore").is_file()


def test_no_plan_names_an_outside_model_or_mask(new, refute, home):
    np.save(home / "hat.npy", np.ones(96))
    Image.new("L", (8, 8), 255).save(home / "mask.png")
    shutil.copytree(WEIGHTS / "generator", home / "model")
    new(f"--sae {home}/hat.npy --mask {home}/mask.png --model {home}/model --steps 1 --guidance 0 --size 64 {SITE}")
    assert "not checked" not in refute("seal hat")
    assert_no_leak(home)
    assert [path.name for path in Path(plan_of("hat/main").featurizer.path).iterdir()] == ["hat.npy"]


def test_a_judge_is_linked_and_a_sparsify_folder_keeps_its_layer(tmp_path):
    pins = {"sha256": {"file": ""}}
    models = Links(tmp_path, "hat").models(
        {"featurizer": {"kind": "sparsify", "path": "../h.6"} | pins, "scorers": {"judge": {"path": "../j"} | pins}}
    )
    assert models["featurizer"]["path"] == "_linked/hat/featurizer/h.6"
    assert models["scorers"]["judge"]["path"] == "_linked/hat/judge"


@pytest.mark.parametrize("manifest_outside", [True, False])
def test_no_plan_names_outside_images(new, refute, home, manifest_outside):
    painted.paint(images := home / "out", 4, 0, 0)
    manifest = images / "manifest.csv"
    if not manifest_outside:
        header, *rows = manifest.read_text().splitlines()
        assert header == "prompt,seed,arm,file"
        (manifest := Path("own.csv")).write_text(
            "\n".join([header, *(f",{images}/".join(r.rsplit(",", 1)) for r in rows)])
        )
    new("--origin Painted. --images", manifest)
    assert "exists yet" not in refute("seal hat")
    assert_no_leak(home)


def test_a_64_bit_seed_is_kept_exactly(new, refute):
    seeds = [2**64 - 2, 2**64 - 1]
    rows = [
        f"{p},{s},{a}" for p in painted.PROMPTS for s in seeds for a in ("baseline", "target", "planted", "random_1")
    ]
    for at in range(len(rows)):
        Image.new("L", (8, 8), at).save(f"{at}.png")
    Path("m.csv").write_text("prompt,seed,arm,file\n" + "".join(f"{row},{at}.png\n" for at, row in enumerate(rows)))
    new("--origin Drawn. --images m.csv")
    assert plan_of("hat/main").data.seeds == seeds
    refute("seal hat")


@pytest.mark.parametrize(("cell", "cause"), [("7.12346E+18", "rounded"), ("-1", "whole"), ("1.5", "whole")])
def test_a_damaged_seed_is_refused(cell, cause):
    with pytest.raises(TableError, match=cause):
        Row(Path("m.csv"), 2, {"seed": cell}, decimal_comma=False).seed()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("v.pt", torch.save),
        ("v.pth", lambda vector, path: torch.save({"hat": torch.nn.Parameter(vector), "layer": 3}, path)),
        ("v.bin", lambda vector, path: torch.save(vector.bfloat16().view(1, -1, 1, 1), path)),
        ("v.npz", lambda vector, path: np.savez(path, vector.numpy())),
    ],
)
def test_a_saved_vector_is_a_direction(new, name, save):
    save(torch.ones(96), name)
    new(f"--sae {name} {SITE}")
    assert (plan_of("hat/main").featurizer.kind, plan_of("hat/main").featurizer.features) == ("direction", 1)


def test_a_file_is_known_by_its_contents(new):
    save_file({k: v.contiguous() for k, v in torch.load(WEIGHTS / "sae/sae.pt").items()}, "own.safetensors")
    assert "needs --sae-k" in new(f"--sae own.safetensors {SITE}", code=12)
    torch.save(np.ones(96), "array.pt")
    assert "Python objects other than tensors" in new(f"--sae array.pt {SITE}", code=12)
    torch.save({"W_enc": torch.ones(96, 4), "W_dec": torch.ones(4, 96)}, "other.pt")
    assert "a class of your own" in new(f"--sae other.pt {SITE}", code=12)


@pytest.mark.parametrize(("scale", "code"), [(1.0, 0), (2.0, 12)])
def test_a_saelens_scaling_factor_of_one_is_dropped(new, scale, code):
    shapes = {"W_enc": (96, 32), "b_enc": (32,), "W_dec": (32, 96), "b_dec": (96,)}
    tensors = {name: torch.ones(shape) for name, shape in shapes.items()}
    save_file(tensors | {"scaling_factor": torch.full((32,), scale)}, "sae_weights.safetensors")
    Path("cfg.json").write_text(json.dumps({"d_in": 96, "d_sae": 32}))
    assert ("fine-tuned" in new(f"--sae . --reads output {SITE}", code=code)) == bool(code)


def test_a_single_file_model_is_not_sought_on_the_hub(new):
    Path("models").mkdir()
    options = f"--model models/mine.safetensors --steps 1 --guidance 0 --sae x {SITE}"
    assert "no such file" in new(options, code=12)
    Path("models/mine.safetensors").touch()
    assert "is a single file" in new(options, code=12)


def test_an_unclear_mask_is_refused_when_given_and_when_sealed(new, refute):
    Image.new("L", (8, 8), 255).save("mask.png")
    new("--feature 5 --mask mask.png")
    Image.new("L", (16, 8), 255).save("mask.png")
    assert "16 x 8" in new("--mask mask.png", name="other", code=12)
    assert "16 x 8" in refute("seal hat", code=12)
