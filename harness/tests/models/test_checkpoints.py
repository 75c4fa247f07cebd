"""Checkpoints in shards, pickled, or with a config of their own."""

import json
import shutil

import open_clip
import pytest
import torch

from refute.base.errors import ModelError, PlanError
from refute.base.files import read_bytes, size_text
from refute.models.layouts import layout
from refute.models.library import Library
from refute.models.scorers.images import OpenClip
from refute.plan.models import GeneratorSpec, ScorerSpec
from refute.receipts.store import Store
from tests.models import helpers

UNHASHED = {"sha256": {"x": "0" * 64}}


def files_of(root, variant):
    spec = GeneratorSpec(path="sd1", variant=variant, precision="float32", size=32, steps=1, guidance=0.0, **UNHASHED)
    return Library(Store.of(root), root, None).fetch(spec, pinning=True)[1].files


@pytest.mark.parametrize("variant", [None, "fp16"])
def test_shards_are_all_hashed_and_give_the_same_model(models, tmp_path, variant):
    whole = helpers.generator(models, "sd1").pipeline
    folder = shutil.copytree(models / "sd1", tmp_path / "sd1", ignore=shutil.ignore_patterns("*.safetensors"))
    parts = {"unet": "300KB", "vae": "1GB", "text_encoder": "50KB"}
    for part, size in parts.items():
        getattr(whole, part).save_pretrained(folder / part, max_shard_size=size, variant=variant)
    saved = {path.relative_to(folder).as_posix() for path in folder.rglob("*.safetensors*")}
    assert {name.partition("/")[0] for name in saved if ".index." in name} == {"unet", "text_encoder"}
    assert saved <= files_of(tmp_path, variant).keys()
    sharded = helpers.generator(tmp_path, "sd1", variant=variant).pipeline
    for part in parts:
        torch.testing.assert_close(getattr(sharded, part).state_dict(), getattr(whole, part).state_dict())


def test_pickled_weights_are_named_as_such(models, tmp_path):
    unet = shutil.copytree(models / "sd1", tmp_path / "sd1") / "unet"
    (unet / "diffusion_pytorch_model.fp16.safetensors").rename(unet / "diffusion_pytorch_model.bin")
    with pytest.raises(ModelError, match=r"diffusion_pytorch_model\.bin, which is pickled"):
        files_of(tmp_path, "fp16")


def test_a_size_is_not_rounded_to_its_limit(tmp_path):
    assert size_text(30 * 2**20) == "30.0 MiB"
    (tmp_path / "big").write_bytes(bytes(2**20 + 5))
    with pytest.raises(PlanError, match="over the limit of 1 MiB, by 5 B"):
        read_bytes(tmp_path / "big", 2**20, PlanError)


@pytest.mark.parametrize(
    ("model", "preprocess", "cause"),
    [
        ({"quick_gelu": False}, {"mean": open_clip.OPENAI_DATASET_MEAN, "interpolation": "bicubic"}, None),
        ({"quick_gelu": True}, {}, "quick_gelu"),
        ({"text_cfg": {"heads": 4}}, {}, "heads"),
        ({}, {"mean": [0.5, 0.5, 0.5]}, "mean"),
        ({}, {"resize_mode": "squash"}, "resize_mode"),
    ],
)
def test_an_architecture_must_agree_with_the_checkpoints_config(tmp_path, model, preprocess, cause):
    config = {"model_cfg": open_clip.get_model_config("ViT-B-32") | model, "preprocess_cfg": preprocess}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    spec = ScorerSpec(kind="open_clip", architecture="ViT-B-32", path=".", **UNHASHED)
    assert layout(spec, ["open_clip_config.json"]).consulted == ("open_clip_config.json",)
    if cause:
        with pytest.raises(ModelError, match=f"{cause} = .* Remove architecture"):
            OpenClip.text_limits(spec, tmp_path, rehearse=False)
    else:
        OpenClip.text_limits(spec, tmp_path, rehearse=False)
