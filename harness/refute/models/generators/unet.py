"""Stable Diffusion XL and 1.x through the stock diffusers pipeline, with a forward hook."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import diffusers
import torch
import transformers
from torch import Tensor

from refute.base.errors import ModelError, PlanError
from refute.models.loading import Loading, pretrained, reading, tokenizer_in
from refute.models.sites import Steering, as_grid, hooked, site_shape
from refute.models.texts import TextLimit
from refute.plan.models import GeneratorSpec

Pair = tuple[str, int]
SDXL = "StableDiffusionXLPipeline"
# Each with the suffixes of its text encoders and tokenizers.
PIPELINES = {SDXL: ("", "_2"), "StableDiffusionPipeline": ("",)}


class Rendered(NamedTuple):
    # (image, height, width, 3), uint8.
    pixels: Tensor
    # (image,): whether it was finite before rounding, which would hide a NaN as black.
    finite: Tensor


class _SeenEnough(Exception):
    """Leaves the pipeline once the block has run for the last time."""


def _config(folder: Path, name: str) -> dict[str, Any]:
    with reading(folder / name):
        return dict(json.loads((folder / name).read_bytes()))


def _index(folder: Path) -> dict[str, Any]:
    index = _config(folder, "model_index.json")
    if index.get("_class_name") not in PIPELINES:
        raise ModelError(f"{folder} holds a {index.get('_class_name')}. Use one of {', '.join(PIPELINES)}.")
    return index


def text_limits(folder: Path, *, rehearse: bool) -> list[TextLimit]:
    return [
        TextLimit.of(
            tokenizer_in(folder / f"tokenizer{suffix}", rehearse=rehearse),
            _config(folder, f"text_encoder{suffix}/config.json")["max_position_embeddings"],
        )
        for suffix in PIPELINES[_index(folder)["_class_name"]]
    ]


def _latent_side(spec: GeneratorSpec, vae_config: Any) -> int:
    side, rest = divmod(spec.size, 2 ** (len(vae_config["block_out_channels"]) - 1))
    if rest:
        raise PlanError(f"model.size: this VAE cannot make {spec.size} pixels")
    return int(side)


def describe_site(spec: GeneratorSpec, folder: Path, site: str) -> tuple[int, int]:
    """A block's width and grid side, from the config files alone."""
    with reading(folder / "unet"):
        unet = _weightless_unet(json.dumps(_config(folder, "unet/config.json")))
    return site_shape(unet, site, _latent_side(spec, _config(folder, "vae/config.json")))


@lru_cache(maxsize=1)
def _weightless_unet(config: str) -> Any:
    with torch.device("meta"):
        return diffusers.UNet2DConditionModel.from_config(json.loads(config))


def to_pixels(unit_range: Tensor) -> Tensor:
    """From (image, 3, height, width) in [0, 1], rounding as the pipeline does."""
    return (unit_range.float() * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()


class Generator:
    def __init__(self, spec: GeneratorSpec, loading: Loading) -> None:
        self.spec, self.device = spec, loading.device
        self.dtype: torch.dtype = getattr(torch, spec.precision)
        index = _index(loading.folder)
        classes = {"unet": diffusers.UNet2DConditionModel, "vae": diffusers.AutoencoderKL}
        classes["text_encoder"] = transformers.CLIPTextModel
        options: dict[str, Any]
        if index["_class_name"] == SDXL:
            classes["text_encoder_2"] = transformers.CLIPTextModelWithProjection
            # Left to itself, the pipeline watermarks whenever a certain package is installed.
            options = {"add_watermarker": False}
            options["force_zeros_for_empty_prompt"] = index.get("force_zeros_for_empty_prompt", True)
        else:
            # The safety checker would replace an image by black, and that would be scored.
            options = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
        parts = {name: pretrained(cls, loading, self.dtype, name, spec.variant) for name, cls in classes.items()}
        for suffix in PIPELINES[index["_class_name"]]:
            parts[f"tokenizer{suffix}"] = tokenizer_in(loading.folder / f"tokenizer{suffix}", rehearse=loading.rehearse)
        with reading(loading.folder / "scheduler"):
            scheduler = getattr(diffusers, index["scheduler"][1]).from_pretrained(loading.folder / "scheduler")
        self.pipeline = getattr(diffusers, index["_class_name"])(scheduler=scheduler, **parts, **options)
        self.pipeline.set_progress_bar_config(disable=True)
        # A whole batch through the float32 VAE would not fit in 16 GB.
        self.pipeline.vae.enable_slicing()
        self.latent_side = _latent_side(spec, self.pipeline.vae.config)

    def noise(self, seed: int) -> tuple[Tensor, torch.Generator]:
        """The same on every device, with the generator from which later steps go on drawing."""
        generator = torch.Generator("cpu").manual_seed(seed)
        shape = (1, self.pipeline.unet.config.in_channels, self.latent_side, self.latent_side)
        return torch.randn(shape, generator=generator, dtype=torch.float32).to(self.dtype), generator

    def render(self, prompt: str, seed: int, steering: Steering) -> Rendered:
        count = len(steering.deltas)
        finite: list[Tensor] = []

        def add(_: Tensor, output: Tensor, step: int) -> Tensor:
            if steering.at_steps is not None and step not in steering.at_steps:
                return output
            steered = output.clone()
            # With guidance the batch is doubled, and both halves are steered.
            as_grid(steered).add_(steering.addition(output.dtype).repeat(len(output) // count, 1, 1, 1))
            return steered

        def note_finite(_: object, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            finite.append(inputs[0].isfinite().flatten(1).all(1) & output.isfinite().flatten(1).all(1))

        decoder = self.pipeline.vae.decoder
        with hooked(self.pipeline.unet, steering.site, add), decoder.register_forward_hook(note_finite):
            images = self._run([prompt], [seed] * count)
        return Rendered(to_pixels(images), torch.cat(finite))

    def observe(self, pairs: Sequence[Pair], site: str, see: Callable[[Pair, Tensor, Tensor], None]) -> None:
        """Call `see(pair, input, output)` for each unsteered image and step, with (channel, height, width) each."""

        def visit(block_input: Tensor, output: Tensor, step: int) -> Tensor:
            # With guidance, the second half of the batch is the one that follows the prompts.
            for at, pair in enumerate(pairs, start=-len(pairs)):
                see(pair, as_grid(block_input)[at].float(), as_grid(output)[at].float())
            if step + 1 == len(self.pipeline.scheduler.timesteps):
                raise _SeenEnough
            return output

        with suppress(_SeenEnough), hooked(self.pipeline.unet, site, visit):
            self._run([prompt for prompt, _ in pairs], [seed for _, seed in pairs])

    def _run(self, prompts: list[str], seeds: list[int]) -> Tensor:
        # One generator for each image: a shared one would give each position in the batch other noise.
        noises, generators = zip(*map(self.noise, seeds), strict=True)
        images: Tensor = self.pipeline(
            prompts,
            num_images_per_prompt=len(seeds) // len(prompts),
            latents=torch.cat(noises).to(self.device),
            generator=list(generators),
            height=self.spec.size,
            width=self.spec.size,
            num_inference_steps=self.spec.steps,
            guidance_scale=self.spec.guidance,
            output_type="pt",
        ).images
        return images
