"""Transformer pipelines and text encoders, against diffusers used by hand."""

import csv
import json
import re
import shutil

import diffusers
import numpy as np
import pytest
import torch

from refute.base.errors import ModelError, PlanError
from refute.base.files import sha256
from refute.fast.transformer import FastTransformer
from refute.models.edits.addition import Addition
from refute.models.generators.diffusion import DiffusionGenerator
from refute.plan.intervention import Intervention, Mask
from tests.models import helpers
from tests.models.helpers import grey_gap
from tests.support import projects
from tests.support.command import refute
from tests.support.shrunken import SITE, WIDTH

# Raised inside diffusers.
pytestmark = pytest.mark.filterwarnings("ignore:__array_wrap__")
# Rows 0 to 3 and columns 2 to 7 of 8 x 8 tokens, so that a transposed or flipped mask would differ.
CORNER = Mask(box=[0.25, 0.0, 1.0, 0.5])
PAIR = ("a dog", 7)


def located(generator, site, mask=None, at_steps=None):
    intervention = Intervention(site=site, feature=0, mask=mask or Mask(), strength=1.0, at_steps=at_steps)
    return generator.locate(generator.spec, generator.folder, intervention, {})


def addition(width):
    deltas = 3 * torch.randn(3, width, generator=torch.Generator().manual_seed(0))
    deltas[0] = 0
    return Addition(deltas)


def by_hand(generator, path, hook):
    """One image, as a user of diffusers would steer it."""
    spec, name = generator.spec, generator.folder.name
    options = {"safety_checker": None, "feature_extractor": None} if name == "sd1" else {}
    pipeline = diffusers.DiffusionPipeline.from_pretrained(generator.folder, variant="fp16", **options)
    component, _, block = path.partition(".")
    getattr(pipeline.to(torch.float32), component).get_submodule(block).register_forward_hook(hook)
    settings = {"num_inference_steps": spec.steps, "guidance_scale": spec.guidance, "height": 32, "width": 32}
    settings |= {"use_resolution_binning": False, "clean_caption": False} if "pixart" in name else {}
    image = pipeline(PAIR[0], generator=torch.Generator().manual_seed(PAIR[1]), **settings).images[0]
    return torch.from_numpy(np.array(image))


def assert_is_the_last_arm(expected, pixels):
    assert grey_gap(pixels[2], expected).max() <= 1
    assert grey_gap(pixels[2], expected).mean() < 0.01
    assert min(grey_gap(other, expected).mean() for other in pixels[:2]) > 0.1


@pytest.mark.parametrize(
    ("name", "site", "guidance", "at_steps"),
    [
        ("flux", "transformer_blocks.1", 3.5, None),
        ("flux", "single_transformer_blocks.0", 0.0, [1]),
        ("sd3", "transformer_blocks.0", 4.0, [0]),
        ("sd3", "transformer_blocks.1", 0.0, None),
        ("pixart", "transformer_blocks.0", 4.0, [0]),
        ("pixart_alpha", "transformer_blocks.1", 0.0, None),
    ],
)
def test_each_arm_is_the_image_that_the_pipeline_makes_alone_with_a_hook(models, name, site, guidance, at_steps):
    generator, edit = helpers.generator(models, name, steps=2, guidance=guidance), addition(WIDTH)
    steps = iter(range(2))

    def hook(module, inputs, output):
        if next(steps) in (at_steps or range(2)):
            image = output if "pixart" in name else output[1]
            image.unflatten(1, (8, 8))[:, :4, 2:] += edit.deltas[2]

    expected, block = by_hand(generator, f"transformer.{site}", hook), located(generator, site, CORNER, at_steps)
    for path in (generator, FastTransformer(generator)):
        pixels, finite = path.generate([("a cat", 1), PAIR], block, edit)
        assert finite.tolist() == [True] * 6
        assert_is_the_last_arm(expected, pixels[1::2])


@pytest.mark.parametrize(
    ("name", "site"),
    [("flux", "transformer_blocks.0"), ("flux", "single_transformer_blocks.0"), ("sd3", "transformer_blocks.0")],
)
def test_trap_the_image_stream_is_steered_and_the_text_stream_is_not(models, name, site):
    generator, edit, seen = helpers.generator(models, name), addition(WIDTH), {}
    following = generator.pipeline.transformer.get_submodule(site.replace(".0", ".1"))
    following.register_forward_pre_hook(lambda _, __, given: seen.update(given), with_kwargs=True)
    generator.generate([PAIR], located(generator, site), edit)
    text, image = seen["encoder_hidden_states"], seen["hidden_states"]
    torch.testing.assert_close(text[2], text[0])
    torch.testing.assert_close(image[2] - image[0], edit.deltas[2].expand(64, -1))


@pytest.mark.parametrize(
    ("name", "site"),
    [("flux", "single_transformer_blocks.1"), ("sd3", "transformer_blocks.1"), ("pixart", "transformer_blocks.1")],
)
def test_trap_a_mask_falls_on_its_own_part_of_the_picture(models, name, site):
    """After the last block no token meets another, so only the masked latents can move."""
    generator, latents = helpers.generator(models, name), []
    generator.pipeline.vae.decoder.register_forward_pre_hook(lambda _, inputs: latents.append(inputs[0][0]))
    generator.generate([PAIR], located(generator, site, CORNER), addition(WIDTH))
    expected = torch.zeros(16, 16, dtype=torch.bool)
    expected[:8, 4:] = True
    assert torch.equal((latents[2] - latents[0]).abs().amax(0) > 1e-3, expected)


@pytest.mark.parametrize(
    ("name", "site", "path"),
    [
        ("sd1", "text_encoder.layers.1", "text_encoder.encoder.layers.1"),
        ("sdxl", "text_encoder.layers.0", "text_encoder.encoder.layers.0"),
        ("sdxl", "text_encoder_2.layers.0", "text_encoder_2.text_model.encoder.layers.0"),
        ("flux", "text_encoder.layers.1", "text_encoder.encoder.layers.1"),
        ("flux", "text_encoder_2.layers.0", "text_encoder_2.encoder.block.0"),
        ("sd3", "text_encoder.layers.0", "text_encoder.text_model.encoder.layers.0"),
        ("sd3", "text_encoder_3.layers.1", "text_encoder_3.encoder.block.1"),
        ("pixart", "text_encoder.layers.0", "text_encoder.encoder.block.0"),
    ],
)
def test_a_text_encoder_is_steered_on_the_prompt_and_not_on_the_empty_one(models, name, site, path):
    generator = helpers.generator(models, name, steps=2, guidance=4.0)
    block = located(generator, site)
    edit, calls = addition(block.width), iter(range(2))

    def hook(module, inputs, output):
        if next(calls) == 0:
            (output[0] if isinstance(output, tuple) else output).add_(edit.deltas[2])

    # On its first use an encoder installs the hooks that record its hidden states, which then precede any other.
    generator.observe([PAIR], block, lambda *_: None)
    expected = by_hand(generator, path, hook)
    for one in [generator] if name in ("sd1", "sdxl") else [generator, FastTransformer(generator)]:
        assert_is_the_last_arm(expected, one.generate([("a cat", 1), PAIR], block, edit).outputs[1::2])


@pytest.mark.parametrize(
    ("name", "site", "positions"),
    [
        ("sdxl", SITE, 16),
        ("flux", "single_transformer_blocks.0", 64),
        ("sd3", "transformer_blocks.0", 64),
        ("pixart", "transformer_blocks.0", 64),
        ("sd1", "text_encoder.layers.0", 77),
    ],
)
def test_an_edit_reads_what_is_observed_and_gets_the_blocks_input(models, name, site, positions):
    generator, observed, given = helpers.generator(models, name, guidance=4.0), [], []
    block = located(generator, site)

    class Reading(Addition):
        def change(self, stream, *, block_input):
            given.append((block_input[0].clone(), stream[0].clone()))
            return block_input - stream

    generator.observe([("a cat", 1), PAIR], block, lambda _, *both: observed.append(both))
    skipped = generator.generate([PAIR], block, Reading(torch.zeros(1, WIDTH))).outputs
    assert len(observed) == 2 and observed[1][1].shape == (positions, WIDTH)
    torch.testing.assert_close(given[-1], observed[1], atol=1e-4, rtol=1e-4)
    plain = generator.generate([PAIR], block, Addition(torch.zeros(1, WIDTH))).outputs
    assert grey_gap(skipped, plain).mean() > 0.1


def test_padding_that_the_denoiser_never_reads_is_not_observed(models):
    generator, lengths = helpers.generator(models, "pixart", guidance=4.0), []
    pairs = [("a dog", 0), ("the cat is a cat", 0)]
    generator.observe(pairs, located(generator, "text_encoder.layers.0"), lambda _, __, out: lengths.append(len(out)))
    assert lengths == [2, 5]


@pytest.mark.parametrize("name", ["flux", "sd3", "pixart"])
def test_trap_every_arm_has_the_same_noise(models, name):
    generator = helpers.generator(models, name, steps=3, guidance=4.0)
    site, nothing = located(generator, "transformer_blocks.0"), Addition(torch.zeros(2, WIDTH))
    first, other = (generator.generate([("a dog", seed)], site, nothing).outputs for seed in (3, 4))
    assert grey_gap(*first).mean() < 0.01 < 1 < grey_gap(first, other).mean()


@pytest.mark.parametrize(("name", "precision"), [("flux", "bfloat16"), ("sd3", "float16"), ("pixart", "bfloat16")])
def test_half_precision_steers_alike(models, name, precision):
    pixels = []
    for generator in (helpers.generator(models, name, precision=one) for one in ("float32", precision)):
        pixels.append(generator.generate([PAIR], located(generator, "transformer_blocks.0"), addition(WIDTH)).outputs)
    assert grey_gap(pixels[1][2], pixels[0][2]).mean() < grey_gap(pixels[1][2], pixels[0][0]).mean() / 3


def local_plan(root, models, name, **changes):
    """Over copies in the project, which sealing can read."""
    plan = projects.whole_image_plan(models, **changes)
    plan["model"] |= projects.pinned(shutil.copytree(models / name, root / name))
    index = {path.relative_to(root / name).as_posix(): path for path in (root / name).glob("*/*.index.*")}
    pins = plan["model"]["sha256"] | {file: sha256(path.read_bytes()) for file, path in index.items()}
    return projects.merged(plan, {"model": {"repo": None, "revision": None, "path": name, "sha256": pins}})


@pytest.mark.parametrize(
    ("name", "intervention"),
    [
        ("flux", {"site": "single_transformer_blocks.0", "at_steps": [1]}),
        ("sd3", {"site": "transformer_blocks.0"}),
        ("pixart", {"site": "transformer_blocks.1"}),
        ("sd1", {"site": "text_encoder.layers.0", "mask": {"box": None}}),
    ],
)
def test_a_whole_study(models, tmp_path, name, intervention):
    plan = local_plan(tmp_path, models, name, model={"steps": 2, "guidance": 2.0}, intervention=intervention)
    result = projects.run(projects.seal_fully(tmp_path, "c/s", plan), models)
    rows = list(csv.DictReader(result.files["scores.csv"].splitlines()))
    assert len({row["image"] for row in rows}) == len(rows) == 20
    assert result.judgement.verdict.name == "FAIL"
    assert not any(maker.failed_audit for maker in result.evidence.makers.values())
    hashed = {file.partition("/")[0] for file in result.evidence.weights["model"].files}
    assert hashed == {path.name for path in (models / name).iterdir()}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("flux", {}, "transformer_blocks.0 to 1, single_transformer_blocks.0 to 1, text_encoder.layers.0 to 1, "),
        ("sd3", {"intervention": {"site": "single_transformer_blocks.0"}}, "text_encoder_3.layers.0 to 1"),
        ("pixart", {"intervention": {"site": "transformer_blocks.2"}}, "no block transformer_blocks.2"),
        ("sdxl", {"intervention": {"site": "transformer_blocks.0"}}, "mid_block.attentions.0"),
        # SDXL never reads this layer.
        ("sdxl", {"intervention": {"site": "text_encoder.layers.1"}}, "text_encoder.layers.0 to 0"),
        ("sd1", {"intervention": {"site": "text_encoder.layers.0"}}, "Write mask = {}"),
        ("sd1", {"intervention": {"site": "text_encoder.layers.0", "mask": {"box": None}, "at_steps": [0]}}, "once"),
        ("sd3", {"model": {"size": 40}}, "at most 32 pixels"),
        ("pixart_alpha", {}, "takes at least 2"),
        ("pixart", {"data": {"prompts": ["a dog", "a " * 301]}}, "the limit is 300"),
    ],
)
def test_sealing_refuses_what_cannot_be_steered(models, tmp_path, monkeypatch, name, changes, message):
    monkeypatch.delattr(DiffusionGenerator, "__init__")
    projects.write_plan(tmp_path, "c/s", local_plan(tmp_path, models, name, **changes))
    said = refute("seal", "c", cwd=tmp_path)
    assert said.code == 12 and message in said.text
    assert [path.name for path in (tmp_path / "prereg/c").iterdir()] == ["s.toml"]


@pytest.mark.parametrize("has_the_same_parts", [True, False])
def test_sealing_refuses_another_pipeline_with_those_that_are_supported(models, tmp_path, has_the_same_parts):
    projects.write_plan(tmp_path, "c/s", local_plan(tmp_path, models, "pixart"))
    (tmp_path / "pixart/model_index.json").write_text('{"_class_name": "SanaPipeline"}')
    if not has_the_same_parts:
        shutil.rmtree(tmp_path / "pixart/vae")
    said = refute("seal", "c", cwd=tmp_path)
    assert said.code == 12 and re.search('holds a SanaPipeline. Use one of .*FluxPipeline.*"custom"', said.text)


def test_a_size_that_flux_would_round_down_is_refused(models, tmp_path):
    folder = shutil.copytree(models / "flux", tmp_path / "flux")
    (folder / "vae/config.json").write_text('{"block_out_channels": [8, 8, 8, 8]}')
    generator = helpers.generator(models, "flux", size=24)
    generator.folder = folder
    with pytest.raises(PlanError, match="16 pixels wide"):
        located(generator, "transformer_blocks.0")


def test_trap_flow_matching_that_draws_unseeded_noise_is_refused(models, tmp_path):
    path = shutil.copytree(models / "sd3", tmp_path / "sd3") / "scheduler/scheduler_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"stochastic_sampling": True}))
    with pytest.raises(ModelError, match="the same noise"):
        helpers.generator(tmp_path, "sd3")
