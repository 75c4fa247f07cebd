"""A broken fast stage is caught, and gives way to the stock one. A result that is not finite is an error."""

from dataclasses import replace

import pytest
import torch

from refute.base.errors import ExperimentError
from refute.compute import image_scoring
from refute.fast import grounding_dino, ops, transformer
from refute.fast.generator import FastGenerator
from refute.fast.preprocess import Preprocessor
from refute.fast.towers import FastScorer
from refute.models.detectors import Owl
from refute.models.generators.hooks import Block
from tests.models.test_pipelines import local_plan
from tests.support.projects import crop_plan, run, seal, whole_image_plan

ONE_SEED = {"seeds": [0]}


@pytest.fixture(scope="module")
def sound(tmp_path_factory, models):
    return run(seal(tmp_path_factory.mktemp("sound"), "demo/main", crop_plan(models, data=ONE_SEED)), models)


def wrap(monkeypatch, owner, name, change):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **options: change(original, *arguments, **options))


def halved_steering(generate, self, pairs, site, edit):
    return generate(self, pairs, site, replace(edit, deltas=edit.deltas / 2))


def no_antialiasing(weights, self, spans, size):
    full = weights(self, spans, size)
    return (full == full.amax(-1, keepdim=True)).float()


BREAKAGES = {
    "steering halved": (FastGenerator, "generate", halved_steering, {"model"}),
    "a wrong activation": (ops, "gated_gelu", lambda gelu, x: gelu(x.flip(-1)), {"model"}),
    "a kernel that raises": (ops, "gated_gelu", lambda *_: 1 / 0, {"model"}),
    "crops ignored": (
        FastScorer,
        "similarity",
        lambda f, s, i, _, t: f(s, i, None, t),
        {"scorers.clip", "scorers.siglip"},
    ),
    "nearest resizing": (Preprocessor, "_weights", no_antialiasing, {"scorers.clip", "scorers.siglip", "detector"}),
    "no fusion with the text": (grounding_dino, "_fuse", lambda _, __, vision, text: (vision, text), {"detector"}),
    "sampling off the mark": (ops, "deformable_attention", lambda f, v, s, a, *r: f(v, s, a + 0.2, *r), {"detector"}),
    "a NaN": (ops, "window_attention", lambda attend, *a, **k: attend(*a, **k) * torch.nan, {"detector"}),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_stage_gives_way_to_the_stock_one_and_says_so(study, models, monkeypatch, sound, rows, breakage):
    assert not any(maker.failed_audit for maker in sound.evidence.makers.values())
    owner, name, change, broken = BREAKAGES[breakage]
    wrap(monkeypatch, owner, name, change)
    result = study(crop_plan(models, data=ONE_SEED))
    assert {maker.model for maker in result.evidence.makers.values() if maker.failed_audit} == broken
    assert all(maker.path == "stock" for maker in result.evidence.makers.values() if maker.failed_audit)
    assert "so the stock path ran" in result.evidence_notes[-1]
    assert [float(row["clip"]) for row in rows(result)] == pytest.approx(
        [float(row["clip"]) for row in rows(sound)], abs=0.05
    )


def last_time_throughout(condition, self, prompts):
    times, text = condition(self, prompts)
    return times[-1:].expand_as(times), text


def guided_backwards(condition, self, prompts):
    times, text = condition(self, prompts)
    return times, text.flip(0)


def every_step_steered(denoise, self, pairs, site, edit):
    return denoise(self, pairs, replace(site, passes=None), edit)


@pytest.mark.parametrize(
    ("model", "owner", "name", "change"),
    [
        ("sdxl", FastGenerator, "_condition", last_time_throughout),
        ("sdxl", FastGenerator, "_condition", guided_backwards),
        ("sdxl", FastGenerator, "denoise", every_step_steered),
        ("sd3", transformer, "shared", lambda shared, blocks, kept, sources: shared(blocks, kept, sources.flip(0))),
        ("sd3", transformer, "Decoder", lambda decoder, *given: lambda x: decoder(*given)(x).flip(-1)),
    ],
)
def test_a_fast_path_that_breaks_over_guided_steps_gives_way(
    study, models, tmp_path, monkeypatch, model, owner, name, change
):
    site = {"site": "transformer_blocks.0"} if model == "sd3" else {}
    changes = {"model": {"steps": 2, "guidance": 4.0}, "intervention": site | {"at_steps": [1]}}
    plan = local_plan(tmp_path, models, model, data=ONE_SEED, **changes)
    wrap(monkeypatch, owner, name, change)
    makers = [maker for maker in study(plan).evidence.makers.values() if maker.model == "model" and maker.audit]
    assert {maker.why_stock for maker in makers} == {"the fast path was out of tolerance"}


@pytest.mark.parametrize("stock", [False, True])
def test_trap_an_overflowing_image_is_an_error_that_names_its_arm(study, monkeypatch, stock):
    def overflow(masked, *arguments):
        added = masked(*arguments)
        if len(added) == 5:
            added[2] = torch.inf
        return added

    wrap(monkeypatch, Block, "masked", overflow)
    with pytest.raises(ExperimentError, match="'a dog', seed 0, arm planted: the image is not finite"):
        study(stock=stock)


def test_trap_a_score_that_is_not_finite_is_an_error_that_names_its_arm(study, models, monkeypatch):
    def poisoned(points, meter, fast, pictures, crops, pair, prompts):
        values = points(meter, fast, pictures, crops, pair, prompts)
        values[1] = torch.nan if prompts[0] == "a cat" else values[1]
        return values

    wrap(monkeypatch, image_scoring.ImageScoring, "_points", poisoned)
    with pytest.raises(ExperimentError, match=r"'a cat', seed 0, arm target: the score of scorers\.clip is not finite"):
        study(whole_image_plan(models))


@pytest.mark.parametrize("stock", [False, True])
def test_trap_a_logit_that_is_not_finite_is_never_no_detection(study, models, monkeypatch, stock):
    wrap(monkeypatch, Owl, "candidates", lambda f, owl, boxes, logits, *size: f(owl, boxes, logits * torch.nan, *size))
    with pytest.raises(ExperimentError, match="arm baseline: a box or logit of the detector is not finite"):
        study(crop_plan(models, "owlvit"), stock=stock)
