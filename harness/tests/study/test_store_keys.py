"""What misses the store, and what hits it."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from refute.receipts.store import Store
from tests.support import projects
from tests.support.projects import whole_image_plan
from tests.support.shrunken import SAE_FILE


def remade(started, stage):
    """How many test pairs of the five-arm plans had that stage done."""
    return sum(job.stage == stage and job.size == 5 for job in started)


@pytest.fixture(scope="module")
def filled(tmp_path_factory, models):
    root = tmp_path_factory.mktemp("filled")
    projects.run(projects.seal(root, "demo/first", whole_image_plan(models)), models)
    return root / "artifacts"


@pytest.fixture(autouse=True)
def with_a_first_run(filled, tmp_path):
    shutil.copytree(filled, tmp_path / "artifacts")


@pytest.mark.parametrize(
    ("change", "pairs"),
    [
        ({"model": {"precision": "bfloat16"}}, 4),
        ({"model": {"batch": 3}}, 4),
        ({"model": {"guidance": 2.0}}, 4),
        ({"intervention": {"site": "mid_block.attentions.0"}}, 4),
        ({"intervention": {"mask": {"box": [0.0, 0.0, 0.5, 0.5]}}}, 4),
        ({"intervention": {"strength": -2.0}}, 4),
        ({"controls": {"planted_seed": 5}}, 4),
        ({"data": {"prompts": ["a dog", "a fox"]}}, 2),
        ({"data": {"seeds": [0, 9]}}, 2),
    ],
    ids=str,
)
def test_trap_other_settings_miss_the_store(study, models, started, change, pairs):
    study(whole_image_plan(models, **change))
    assert remade(started, "images") == pairs


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("sdxl/vae/diffusion_pytorch_model.fp16.safetensors", 4),
        (f"sae/{SAE_FILE}", 4),
        ("clip/open_clip_model.safetensors", 0),
    ],
)
def test_trap_other_weights_miss_the_store(study, models, started, tmp_path, file, images):
    other = shutil.copytree(models, tmp_path / "other")
    load, save = (torch.load, torch.save) if file.endswith(".pt") else (load_file, save_file)
    tensors = {name: tensor + 0.01 for name, tensor in load(models / file).items()}
    save(tensors, other / file)
    study(whole_image_plan(other), other)
    assert (remade(started, "images"), remade(started, "scores")) == (images, 4)


def test_trap_another_threshold_hits_the_store(study, models, started):
    result = study(whole_image_plan(models, rules={"min_effect": {"clip": 0.1}, "max_subject_drop": 9.0}))
    assert not started
    assert result.evidence_notes == ["test images and scores existed before the plan was sealed"]


def test_another_detector_threshold_finds_no_box_again(study, models, started, rows):
    scores = sorted(float(row["box_score"]) for row in rows(study(projects.crop_plan(models, "owlvit"))))
    started.clear()
    result = study(projects.crop_plan(models, "owlvit", detector={"threshold": scores[10] + 1e-4}))
    assert {job.stage for job in started} == {"scores"}
    assert 10 < sum(row["area"] == "" for row in rows(result)) < 20


def test_another_text_pair_reuses_the_images_and_says_so(study, models, started):
    result = study(whole_image_plan(models, measure={"positive": "a hat"}))
    assert (remade(started, "images"), remade(started, "scores")) == (0, 4)
    assert result.evidence_notes == ["test images existed before the plan was sealed"]


def test_new_prompts_carry_no_such_note(study, models):
    assert not study(whole_image_plan(models, data={"prompts": ["a fox", "an owl"]})).evidence_notes


def test_the_same_steered_images_under_other_controls_are_noticed(study, models):
    assert study(whole_image_plan(models, controls={"seed": 3})).evidence.pairs_imaged_before_seal == 4


def test_the_stock_path_shares_nothing_with_the_fast_one_and_agrees_with_it(study, started, rows):
    fast, stock = study(), study(stock=True)
    assert remade(started, "images") == 4
    assert {maker.path for maker in stock.evidence.makers.values()} == {"stock"}
    assert [float(row["clip"]) for row in rows(fast)] == pytest.approx(
        [float(row["clip"]) for row in rows(stock)], abs=0.05
    )


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data.replace(b"1", b"2"), lambda _: b""]
)
def test_damaged_files_are_noticed_and_remade(study, started, tmp_path, rows, damage):
    before, store = study(), Store.of(tmp_path / "artifacts")
    score_key = [row["key"] for row in rows(before, "units.csv") if row["phase"] == "test"][-1]
    for path in (store.image_path(rows(before)[1]["image"]), store.entry_path(score_key)):
        path.write_bytes(damage(path.read_bytes()))
    assert study().files["scores.csv"] == before.files["scores.csv"]
    assert (remade(started, "images"), remade(started, "scores")) == (1, 1)
