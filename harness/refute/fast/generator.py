"""A UNet pipeline from noise to bytes, with its own scheduler, and without waiting for the device."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from refute.fast import require
from refute.fast.graphs import Graphed
from refute.fast.layers import upload
from refute.fast.unet import UNet
from refute.fast.vae import PIXELS_AT_ONCE, Decoder
from refute.models.edits import Edit
from refute.models.generators import Generated, Pair
from refute.models.generators.diffusion import DiffusionGenerator, by_arm, to_pixels
from refute.models.generators.hooks import Block
from refute.models.pipelines import SDXL


class _UploadsWithoutWaiting(TorchFunctionMode):
    """A scheduler draws its noise on the CPU, and a plain copy from there waits for all that the GPU has queued."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_move = function is Tensor.to and len(args) == 2 and isinstance(args[1], torch.device) and not kwargs
        return upload(*args) if is_move and args[0].is_cpu else function(*args, **kwargs or {})


class FastGenerator:
    def __init__(self, generator: DiffusionGenerator) -> None:
        pipeline = generator.pipeline
        require(pipeline.unet.config.time_cond_proj_dim is None, "no guidance embedding")
        require(pipeline.vae.config.latents_mean is None, "latents with one scale")
        self.generator, self.dtype, self.is_guided = generator, generator.dtype, generator.spec.guidance > 1
        self.unet = UNet(pipeline.unet, generator.latent_side, self.dtype)
        # Guidance doubles what the graphs hold, which leaves less for decoding.
        self.decoder = Decoder(pipeline.vae, self.dtype, PIXELS_AT_ONCE // (1 + self.is_guided))
        # Its timesteps stay on the CPU, so that looking one up never waits.
        self._scheduler = type(pipeline.scheduler).from_config(pipeline.scheduler.config)
        self._scheduler.set_timesteps(generator.spec.steps)
        self._aside = torch.cuda.Stream() if generator.device.type == "cuda" else None
        if self._aside:
            self._aside.wait_stream(torch.cuda.current_stream())
        self._halves: tuple[object, Graphed] | None = None
        self._conditioned: tuple[list[str], Tensor, Tensor] | None = None

    def check_site(self, site: Block) -> None:
        is_step = any(step.name == site.name for step in self.unet.steps)
        require(is_step, "a resnet, attention or resampler of the UNet as the site")

    def release(self) -> None:
        self._halves = None

    def generate(self, pairs: Sequence[Pair], site: Block, edit: Edit) -> Generated:
        latents = self.denoise(pairs, site, edit)
        images = self.decoder(latents.float() / self.generator.pipeline.vae.config.scaling_factor)
        finite = images.isfinite().flatten(1).all(1) & latents.isfinite().flatten(1).all(1)
        return by_arm(Generated(to_pixels((images / 2 + 0.5).clamp(0, 1)), finite), len(edit))

    def denoise(self, pairs: Sequence[Pair], site: Block, edit: Edit) -> Tensor:
        """Each pair's arms in turn."""
        generator, arms, scheduler = self.generator, len(edit), copy.deepcopy(self._scheduler)
        noise, sources = generator.noises([seed for _, seed in pairs], arms)
        latents: Tensor = upload(noise, generator.device) * scheduler.init_noise_sigma
        options = generator.pipeline.prepare_extra_step_kwargs(sources, eta=0.0)
        if not self._conditioned or self._conditioned[0] != [prompt for prompt, _ in pairs]:
            self._conditioned = self._condition_aside([prompt for prompt, _ in pairs])
        _, times, text = self._conditioned
        if not self._halves or self._halves[0] != (site.name, len(pairs), arms):
            # Only the latest batch's graphs are kept, because they hold its activations.
            self._halves = (site.name, len(pairs), arms), Graphed(lambda half, *arguments: half(*arguments))
        graphed, is_edited = self._halves[1], False

        def for_each_arm(x: Tensor) -> Tensor:
            return x.repeat_interleave(arms, 0) if len(x) == len(text) else x

        for at, (timestep, time) in enumerate(zip(scheduler.timesteps, times, strict=True)):
            sample = scheduler.scale_model_input(latents, timestep)[:: 1 if is_edited else arms]
            sample = torch.cat([sample] * (1 + self.is_guided))
            given, output, *skips = graphed(self.unet.up_to, site.name, time, text, sample)
            # The edit stays outside the graphs, which then serve for any.
            if site.steers(at):
                output, is_edited = site.edited(for_each_arm(given), for_each_arm(output), edit), True
            prediction = for_each_arm(graphed(self.unet.on_from, site.name, time, text, output, *skips))
            if self.is_guided:
                unprompted, prompted = prediction.chunk(2)
                prediction = unprompted + generator.spec.guidance * (prompted - unprompted)
            with _UploadsWithoutWaiting():
                # The scheduler draws its noise in the prediction's dtype, and may keep it for later steps.
                (latents, *_) = scheduler.step(
                    prediction.to(self.dtype, copy=True), timestep, latents, **options, return_dict=False
                )
        return latents

    def _condition_aside(self, prompts: list[str]) -> tuple[list[str], Tensor, Tensor]:
        """The text encoders wait for their stream. On one of their own, the last batch's images go on meanwhile."""
        if not self._aside:
            return prompts, *self._condition(prompts)
        main = torch.cuda.current_stream()
        with torch.cuda.stream(self._aside):
            conditions = self._condition(prompts)
        main.wait_stream(self._aside)
        for tensor in conditions:
            tensor.record_stream(main)
        return prompts, *conditions

    def _condition(self, prompts: list[str]) -> tuple[Tensor, Tensor]:
        """The time's embedding as (pass, group, width), and each group's text. With guidance, empty texts lead."""
        pipeline, size, device = self.generator.pipeline, self.generator.spec.size, self.generator.device
        unet, timesteps = pipeline.unet, self._scheduler.timesteps.to(device)
        encoded = pipeline.encode_prompt(
            prompts, device=device, num_images_per_prompt=1, do_classifier_free_guidance=self.is_guided
        )
        text, *pooled = (
            torch.cat([empty, own]) if self.is_guided else own
            for own, empty in zip(encoded[::2], encoded[1::2], strict=True)
        )
        times = unet.time_embedding(unet.time_proj(timesteps).to(self.dtype))[:, None]
        if type(pipeline).__name__ == SDXL:
            frames = text.new_tensor([[size, size, 0, 0, size, size]] * len(text))
            times = times + unet.get_aug_embed(times, text, {"text_embeds": pooled[0], "time_ids": frames})
        return functional.silu(times), text
