"""Stable Diffusion XL and 1.x through the stock diffusers pipeline, with a forward hook."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import diffusers.models.unets
import torch
import transformers
from torch import Tensor

from refute.base.errors import ModelError, PlanError
from refute.models.edits import Basis, Edit
from refute.models.featurizers.base import Featurizer
from refute.models.generators import Generated, Observer, Pair
from refute.models.generators.unet_sites import UNetSite, as_grid, hooked, mask_weights, site_shape
from refute.models.loading import Loading, pretrained, reading, tokenizer_in
from refute.models.schedulers import scheduler_name, steered_passes
from refute.models.texts import TextLimit
from refute.plan.design import Intervention
from refute.plan.models import GeneratorSpec
from refute.plan.schema import Plan

SDXL = "StableDiffusionXLPipeline"
# Each with the suffixes of its text encoders and tokenizers.
PIPELINES = {SDXL: ("", "_2"), "StableDiffusionPipeline": ("",)}
# At 512 pixels. A setting for it could change densities, and so the controls, outside the plan.
OBSERVED_AT_ONCE = 12


class _SeenEnough(Exception):
    """Leaves the pipeline once the block has been seen for the last time."""


def _config(folder: Path, name: str) -> dict[str, Any]:
    with reading(folder / name):
        return dict(json.loads((folder / name).read_bytes()))


def _index(folder: Path) -> dict[str, Any]:
    index = _config(folder, "model_index.json")
    if index.get("_class_name") not in PIPELINES:
        raise ModelError(f"{folder} holds a {index.get('_class_name')}. Use one of {', '.join(PIPELINES)}.")
    return index


def _scheduler(folder: Path) -> Any:
    with reading(folder / "scheduler"):
        return getattr(diffusers, scheduler_name(folder)).from_pretrained(folder / "scheduler")


def _passes(spec: GeneratorSpec, folder: Path, at_steps: list[int] | None) -> tuple[bool, ...] | None:
    # Even without `at_steps`, so that a scheduler which is not accepted is refused early.
    scheduler = _scheduler(folder)
    if not at_steps:
        return None
    passes = steered_passes(folder, spec.steps, at_steps)
    with reading(folder / "scheduler"):
        scheduler.set_timesteps(spec.steps)
    if len(scheduler.timesteps) != len(passes):
        raise PlanError(
            f"intervention.at_steps: this {type(scheduler).__name__} runs the UNet {len(scheduler.timesteps)} times in "
            f"{spec.steps} steps, so its steps cannot be told apart. Choose another number of steps."
        )
    return passes


def _latent_side(spec: GeneratorSpec, vae_config: Any) -> int:
    side, rest = divmod(spec.size, 2 ** (len(vae_config["block_out_channels"]) - 1))
    if rest:
        raise PlanError(f"model.size: this VAE cannot make {spec.size} pixels")
    return int(side)


@lru_cache(maxsize=1)
def _weightless_unet(config: str) -> Any:
    with torch.device("meta"):
        return diffusers.UNet2DConditionModel.from_config(json.loads(config))


def to_pixels(unit_range: Tensor) -> Tensor:
    """From (image, 3, height, width) in [0, 1], rounding as the pipeline does."""
    return (unit_range.float() * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()


class UNetGenerator:
    def __init__(self, spec: GeneratorSpec, loading: Loading) -> None:
        self.spec, self.folder, self.device = spec, loading.folder, loading.device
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
        scheduler = _scheduler(loading.folder)
        self.pipeline = getattr(diffusers, index["_class_name"])(scheduler=scheduler, **parts, **options)
        self.pipeline.set_progress_bar_config(disable=True)
        # A whole batch through the float32 VAE would not fit in 16 GB.
        self.pipeline.vae.enable_slicing()
        self.latent_side = _latent_side(spec, self.pipeline.vae.config)

    @staticmethod
    def locate(spec: GeneratorSpec, folder: Path, intervention: Intervention, files: Mapping[str, bytes]) -> UNetSite:
        with reading(folder / "unet"):
            unet = _weightless_unet(json.dumps(_config(folder, "unet/config.json")))
        width, side = site_shape(unet, intervention.site, _latent_side(spec, _config(folder, "vae/config.json")))
        mask = mask_weights(intervention.mask, files.get(intervention.mask.image or ""), side)
        return UNetSite(intervention.site, width, mask, _passes(spec, folder, intervention.at_steps))

    @staticmethod
    def check(plan: Plan, folder: Path, *, rehearse: bool) -> None:
        for suffix in PIPELINES[_index(folder)["_class_name"]]:
            positions = _config(folder, f"text_encoder{suffix}/config.json")["max_position_embeddings"]
            limit = TextLimit.of(tokenizer_in(folder / f"tokenizer{suffix}", rehearse=rehearse), positions)
            limit.check((prompt for prompts in plan.prompt_sets.values() for prompt in prompts), "model")

    def basis(self, site: UNetSite, featurizer: Featurizer | None, reference: Sequence[Pair]) -> Basis:
        return Basis(site.width, self.device, featurizer)

    def describe(self, site: UNetSite, pair: Pair) -> dict[str, Any]:
        return {}

    def noise(self, seed: int) -> tuple[Tensor, torch.Generator]:
        """The same on every device, with the generator from which later steps go on drawing."""
        generator = torch.Generator("cpu").manual_seed(seed)
        shape = (1, self.pipeline.unet.config.in_channels, self.latent_side, self.latent_side)
        return torch.randn(shape, generator=generator, dtype=torch.float32).to(self.dtype), generator

    def generate(self, pairs: Sequence[Pair], site: UNetSite, edit: Edit) -> Generated:
        ((prompt, seed),) = pairs
        finite: list[Tensor] = []

        def add(_: Tensor, output: Tensor, unet_pass: int) -> Tensor:
            if not site.steers(unet_pass):
                return output
            steered = output.clone()
            # With guidance the batch is doubled, and both halves are steered.
            for half in as_grid(steered).split(len(edit)):
                half.add_(site.masked(edit.change(half.flatten(2).mT), output.dtype))
            return steered

        def note_finite(_: object, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            finite.append(inputs[0].isfinite().flatten(1).all(1) & output.isfinite().flatten(1).all(1))

        decoder = self.pipeline.vae.decoder
        with hooked(self.pipeline.unet, site.name, add), decoder.register_forward_hook(note_finite):
            images = self._run([prompt], [seed] * len(edit))
        return Generated(to_pixels(images), torch.cat(finite))

    def observe(self, pairs: Sequence[Pair], site: UNetSite, see: Observer) -> None:
        at_once = min(OBSERVED_AT_ONCE, max(1, OBSERVED_AT_ONCE * 512**2 // self.spec.size**2))
        for start in range(0, len(pairs), at_once):
            self._observe(pairs[start : start + at_once], site, see)

    def _observe(self, pairs: Sequence[Pair], site: UNetSite, see: Observer) -> None:
        def visit(block_input: Tensor, output: Tensor, unet_pass: int) -> Tensor:
            if not site.steers(unet_pass):
                return output
            # With guidance, the second half of the batch is the one that follows the prompts.
            for at, pair in enumerate(pairs, start=-len(pairs)):
                see(pair, *(as_grid(part)[at].float().flatten(1).T for part in (block_input, output)))
            if not any(map(site.steers, range(unet_pass + 1, len(self.pipeline.scheduler.timesteps)))):
                raise _SeenEnough
            return output

        with suppress(_SeenEnough), hooked(self.pipeline.unet, site.name, visit):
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
