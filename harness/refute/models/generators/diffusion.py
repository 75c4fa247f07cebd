"""A stock diffusers pipeline, with a forward hook in its UNet, its transformer or a text encoder."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from torch import Tensor

from refute.models.edits import Basis, Edit
from refute.models.featurizers.base import Featurizer
from refute.models.generators import Generated, Observer, Pair, diffusion_sites
from refute.models.generators.hooks import Block, as_tokens, hooked
from refute.models.loading import Loading, config_in, pretrained, tokenizer_in
from refute.models.pipelines import INDEX, SDXL, pipeline_in, settings_in
from refute.models.texts import TextLimit
from refute.plan.models import GeneratorSpec
from refute.plan.schema import Plan

# At 512 pixels. A setting for it could change densities, and so the controls, outside the plan.
OBSERVED_AT_ONCE = 12


class _SeenEnough(Exception):
    """Leaves the pipeline once the block has been seen for the last time."""


def to_pixels(unit_range: Tensor) -> Tensor:
    """From (image, 3, height, width) in [0, 1], rounding as the pipeline does."""
    return (unit_range.float() * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def by_arm(generated: Generated, arms: int) -> Generated:
    """From the order in which a pipeline takes images, each pair's arms in turn."""
    return Generated(*(torch.unflatten(part, 0, (-1, arms)).transpose(0, 1).flatten(0, 1) for part in generated))


class DiffusionGenerator:
    locate = staticmethod(diffusion_sites.locate)

    def __init__(self, spec: GeneratorSpec, loading: Loading) -> None:
        self.spec, self.folder, self.device = spec, loading.folder, loading.device
        self.dtype: torch.dtype = getattr(torch, spec.precision)
        self.family, index = pipeline_in(self.folder), settings_in(self.folder / INDEX)
        classes = {self.family.denoiser: getattr(diffusers, self.family.denoiser_class), "vae": diffusers.AutoencoderKL}
        parts = {"scheduler": diffusion_sites.load_scheduler(self.folder), **self.family.build_options}
        for suffix, encoder in self.family.encoders.items():
            classes[f"text_encoder{suffix}"] = getattr(transformers, encoder.model_class)
            parts[f"tokenizer{suffix}"] = tokenizer_in(self.folder / f"tokenizer{suffix}", rehearse=loading.rehearse)
        parts |= {name: pretrained(cls, loading, self.dtype, name, spec.variant) for name, cls in classes.items()}
        if index["_class_name"] == SDXL:
            parts["force_zeros_for_empty_prompt"] = index.get("force_zeros_for_empty_prompt", True)
        self.pipeline = getattr(diffusers, index["_class_name"])(**parts)
        self.pipeline.set_progress_bar_config(disable=True)
        # A whole batch through the float32 VAE would not fit in 16 GB.
        self.pipeline.vae.enable_slicing()
        self.latent_side = diffusion_sites.latent_side(spec, self.folder)

    @staticmethod
    def check(plan: Plan, folder: Path, *, rehearse: bool) -> None:
        for suffix, encoder in pipeline_in(folder).encoders.items():
            tokenizer = tokenizer_in(folder / f"tokenizer{suffix}", rehearse=rehearse)
            tokens = encoder.tokens or config_in(folder / f"text_encoder{suffix}").max_position_embeddings
            prompts = (prompt for prompts in plan.prompt_sets.values() for prompt in prompts)
            TextLimit.of(tokenizer, tokens).check(prompts, "model")

    def basis(self, site: Block, featurizer: Featurizer | None, reference: Sequence[Pair]) -> Basis:
        return Basis(site.width, self.device, featurizer)

    def describe(self, site: Block, pair: Pair) -> dict[str, Any]:
        return {}

    def noises(self, seeds: Sequence[int], copies: int) -> tuple[Tensor, list[torch.Generator]]:
        """The same on every device, with the generators from which later steps go on drawing.

        Each image has its own: a shared one would give each position in the batch other noise.
        """
        generators = [torch.Generator("cpu").manual_seed(seed) for seed in seeds for _ in range(copies)]
        shape = (self.pipeline.vae.config.latent_channels, self.latent_side, self.latent_side)
        noise = torch.stack([torch.randn(shape, generator=one, dtype=torch.float32) for one in generators])
        if self.family.packing > 1:
            noise = as_tokens(torch.pixel_unshuffle(noise, self.family.packing))
        return noise.to(self.dtype), generators

    def generate(self, pairs: Sequence[Pair], site: Block, edit: Edit) -> Generated:
        finite: list[Tensor] = []

        def steer(block_input: Tensor, output: Tensor, at_pass: int) -> Tensor:
            return site.edited(block_input, output, edit) if site.steers(at_pass) else output

        def note_finite(_: object, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            finite.append(inputs[0].isfinite().flatten(1).all(1) & output.isfinite().flatten(1).all(1))

        with hooked(self.pipeline, site, steer), self.pipeline.vae.decoder.register_forward_hook(note_finite):
            # Arms that differ in the text encoder each need their own pass through it.
            each = len(edit) if site.reads_text else 1
            images = self._run([pair for pair in pairs for _ in range(each)], len(edit) // each)
        return by_arm(Generated(to_pixels(images), torch.cat(finite)), len(edit))

    def observe(self, pairs: Sequence[Pair], site: Block, see: Observer) -> None:
        at_once = min(OBSERVED_AT_ONCE, max(1, OBSERVED_AT_ONCE * 512**2 // self.spec.size**2))
        for start in range(0, len(pairs), at_once):
            self._observe(pairs[start : start + at_once], site, see)

    def _observe(self, pairs: Sequence[Pair], site: Block, see: Observer) -> None:
        read: list[Any] = [slice(None)] * len(pairs)

        def note_padding(_: object, args: object, kwargs: dict[str, Any]) -> None:
            # PixArt hides the padding from its denoiser. Counted, it would set the norm and the densities.
            if site.reads_text and kwargs.get("attention_mask") is not None:
                read[:] = kwargs["attention_mask"].bool()

        def visit(block_input: Tensor, output: Tensor, at_pass: int) -> Tensor:
            if not site.steers(at_pass):
                return output
            # With guidance, the second half of the batch is the one that follows the prompts.
            for at, pair in enumerate(pairs, start=-len(pairs)):
                see(pair, *(as_tokens(part)[at][read[at]].float() for part in (block_input, output)))
            if not any(map(site.steers, range(at_pass + 1, len(site.passes or self.pipeline.scheduler.timesteps)))):
                raise _SeenEnough
            return output

        with (
            suppress(_SeenEnough),
            getattr(self.pipeline, site.component).register_forward_pre_hook(note_padding, with_kwargs=True),
            hooked(self.pipeline, site, visit),
        ):
            self._run(pairs, 1)

    def _run(self, pairs: Sequence[Pair], copies: int) -> Tensor:
        noise, generators = self.noises([seed for _, seed in pairs], copies)
        images: Tensor = self.pipeline(
            [prompt for prompt, _ in pairs],
            num_images_per_prompt=copies,
            latents=noise.to(self.device),
            generator=generators,
            height=self.spec.size,
            width=self.spec.size,
            num_inference_steps=self.spec.steps,
            guidance_scale=self.spec.guidance,
            output_type="pt",
            **self.family.call_options,
        ).images
        return images
