"""The generator against diffusers used by hand, and the fast path against both."""

import copy
import io

import diffusers
import numpy as np
import pytest
import torch
from diffusers.pipelines.stable_diffusion_xl import pipeline_stable_diffusion_xl as sdxl
from PIL import Image

from refute.base.errors import ExperimentError, PlanError
from refute.fast import Unsupported
from refute.fast.generator import FastGenerator
from refute.fast.vae import Decoder
from refute.models.edits.addition import Addition
from refute.models.generators.diffusion_sites import UNET_SITE
from refute.models.generators.hooks import Block, as_grid, hooked, mask_weights
from refute.plan.intervention import Intervention, Mask
from tests.models import helpers
from tests.models.helpers import grey_gap
from tests.support.shrunken import SITE


@pytest.fixture(scope="module")
def generator(models):
    return helpers.generator(models)


def by_hand(models, name, delta, steps, guidance, at_steps):
    """One image, as a user of diffusers would steer it."""
    options = {"add_watermarker": False} if name == "sdxl" else {"safety_checker": None, "feature_extractor": None}
    pipeline = diffusers.DiffusionPipeline.from_pretrained(models / name, variant="fp16", **options).to(torch.float32)
    step = iter(range(steps))

    def hook(module, inputs, output):
        if next(step) in at_steps:
            output[0][:, :, 1:3, 1:3] += delta[:, None, None]

    pipeline.unet.get_submodule(SITE).register_forward_hook(hook)
    settings = {"num_inference_steps": steps, "guidance_scale": guidance, "height": 32, "width": 32}
    image = pipeline("a dog", generator=torch.Generator().manual_seed(7), **settings).images[0]
    return torch.from_numpy(np.array(image))


@pytest.mark.parametrize(
    ("name", "steps", "guidance", "at_steps"),
    [("sdxl", 1, 0.0, None), ("sdxl", 3, 4.0, (1,)), ("sd1", 1, 0.0, None), ("sd1", 2, 4.0, None)],
)
def test_each_arm_is_the_image_that_the_pipeline_makes_alone_with_a_hook(models, name, steps, guidance, at_steps):
    generator = helpers.generator(models, name, steps=steps, guidance=guidance)
    steering = helpers.steering(generator, at_steps=at_steps)
    expected = by_hand(models, name, steering[1].deltas[2], steps, guidance, at_steps or range(steps))
    for path in (generator, FastGenerator(generator)):
        pixels = path.generate([("a cat", 1), ("a dog", 7)], *steering).outputs[1::2]
        assert grey_gap(pixels[2], expected).max() <= 1
        assert grey_gap(pixels[2], expected).mean() < 0.01
        assert grey_gap(pixels[0], expected).mean() > 0.02 + 10 * grey_gap(pixels[2], expected).mean()


@pytest.mark.parametrize(
    "site",
    [
        "down_blocks.0.resnets.1",
        "down_blocks.1.downsamplers.0",
        "mid_block.attentions.0",
        "up_blocks.0.attentions.1",
        "up_blocks.1.upsamplers.0",
    ],
)
def test_the_fast_path_steers_other_blocks_alike(generator, site):
    steering = helpers.steering(generator, site, mask=Mask())
    fast, stock = (path.generate([("a cat", 1)], *steering).outputs for path in (FastGenerator(generator), generator))
    assert grey_gap(fast, stock).mean() < 0.01 < grey_gap(stock[1], stock[0]).mean()


@pytest.mark.parametrize("site", ["mid_block", "down_blocks.1", "mid_block.attentions.0.transformer_blocks.0"])
def test_the_stock_path_serves_blocks_that_the_fast_one_does_not(generator, site):
    with pytest.raises(Unsupported):
        FastGenerator(generator).check_site(helpers.steering(generator, site)[0])
    pixels = generator.generate([("a cat", 1)], *helpers.steering(generator, site)).outputs
    assert grey_gap(pixels[1], pixels[0]).mean() > 0.05


def test_every_blocks_shape_is_known_from_the_config_files(generator, models):
    unet, seen = generator.pipeline.unet, {}
    sites = [name for name, _ in unet.named_modules() if UNET_SITE.fullmatch(name)]
    handles = [
        unet.get_submodule(site).register_forward_hook(
            lambda _, __, out, site=site: seen.update({site: as_grid(out[0] if isinstance(out, tuple) else out).shape})
        )
        for site in sites
    ]
    generator.generate([("a cat", 1)], *helpers.steering(generator))
    for handle in handles:
        handle.remove()
    assert len(sites) > 40
    for site, shape in seen.items():
        located = generator.locate(
            generator.spec, models / "sdxl", Intervention(site=site, feature=0, mask=Mask(), strength=1.0), {}
        )
        assert (located.width, *located.mask.shape) == shape[1:]
    assert seen.keys() == set(sites)


def test_the_published_mask_is_the_central_eight_by_eight():
    expected = torch.zeros(16, 16)
    expected[4:12, 4:12] = 1
    assert torch.equal(mask_weights(helpers.CENTRE, None, 16), expected)
    assert mask_weights(Mask(box=[0, 0, 1, 0.5]), None, 2).tolist() == [[1, 1], [0, 0]]


def test_a_mask_image_is_averaged_over_each_patch():
    file = io.BytesIO()
    Image.fromarray(np.array([[255, 255, 255, 0]] * 2 + [[0] * 4] * 2, np.uint8)).save(file, "PNG")
    assert mask_weights(Mask(image="mask.png"), file.getvalue(), 2).tolist() == [[1, 0.5], [0, 0]]


def test_a_mask_that_covers_no_patch_is_refused():
    with pytest.raises(PlanError, match="covers no patch"):
        mask_weights(Mask(box=[0.4, 0.4, 0.45, 0.45]), None, 4)


@pytest.mark.parametrize("steps", [1, 2])
def test_trap_noise_is_the_same_in_every_position_and_batch(models, steps):
    generator = helpers.generator(models, steps=steps)
    site = Block(SITE, 32, torch.ones(4, 4))
    alone = generator.generate([("a dog", 3)], site, Addition(torch.zeros(1, 32))).outputs
    generator.generate([("a cat", 4)], site, Addition(torch.zeros(1, 32)))
    assert grey_gap(generator.generate([("a dog", 3)], site, Addition(torch.zeros(3, 32))).outputs, alone).mean() < 0.01


def test_trap_noise_is_drawn_on_the_cpu_in_float32_whatever_the_precision(models):
    expected = torch.randn(1, 4, 16, 16, generator=torch.Generator("cpu").manual_seed(3))
    assert torch.equal(helpers.generator(models, precision="float16").noises([3], 1)[0], expected.half())


def test_trap_images_are_the_same_with_the_watermark_package(generator, models, monkeypatch):
    class Watermarker:
        def apply_watermark(self, images):
            return -images

    monkeypatch.setattr(sdxl, "is_invisible_watermark_available", lambda: True)
    monkeypatch.setattr(sdxl, "StableDiffusionXLWatermarker", Watermarker, raising=False)
    assert isinstance(type(generator.pipeline)(**generator.pipeline.components).watermark, Watermarker)
    steering = helpers.steering(generator)
    marked, plain = (one.generate([("a dog", 0)], *steering).outputs for one in (helpers.generator(models), generator))
    assert grey_gap(marked, plain).mean() < 0.01


def test_trap_a_hook_that_never_fires_is_an_error(models):
    generator = helpers.generator(models)
    block = generator.pipeline.unet.down_blocks[2]
    # As after compilation: the code that runs no longer goes through the module that is hooked.
    block.forward = copy.deepcopy(block).forward
    with pytest.raises(ExperimentError, match="fired 0 times, not 1"):
        generator.generate([("a dog", 0)], *helpers.steering(generator))
    with pytest.raises(ValueError, match="mid_block"):
        FastGenerator(generator).generate([("a dog", 0)], *helpers.steering(generator, "mid_block"))


def test_a_block_is_left_unhooked_after_an_error(generator):
    with pytest.raises(KeyError), hooked(generator.pipeline, helpers.steering(generator)[0], lambda *_: None):
        raise KeyError
    assert not generator.pipeline.unet.get_submodule(SITE)._forward_hooks


def test_half_precision_decodes_a_vae_that_overflows_float16(generator):
    vae = copy.deepcopy(generator.pipeline.vae)
    block, following = vae.decoder.up_blocks
    for layer in (block.upsamplers[0].conv, following.resnets[0].conv_shortcut):
        layer.weight.mul_(500)
    latents = torch.randn(1, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    exact = vae.half().float().decode(latents / vae.config.scaling_factor).sample
    assert not vae.half().decode(latents.half() / vae.config.scaling_factor).sample.isfinite().all()
    assert 127.5 * (Decoder(vae, torch.float16)(latents / vae.config.scaling_factor) - exact).abs().max() < 1
