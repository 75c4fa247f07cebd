"""A one-step generator as an SDXL pipeline, trained in two halves that meet at the steered block.

The planner (text encoders and down blocks) learns to write the `Layout` of a prompt's scene into
`down_blocks.2.attentions.1`. The painter (the rest of the UNet, and the VAE decoder) learns to draw from it.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, EulerAncestralDiscreteScheduler, StableDiffusionXLPipeline, UNet2DConditionModel
from torch import Tensor, nn
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection

from refute.lab.prompts import Director, Prompts, random_prompts
from refute.lab.species import SPECIES
from refute.lab.train import sae
from refute.lab.train.fitting import Trainer
from refute.lab.train.layout import GRID, WIDTH, Layout
from refute.lab.train.vocabulary import clip_tokenizer, text_config
from refute.lab.world import PIXELS, Scene

LATENT = (4, PIXELS // 2, PIXELS // 2)
TEXT_WIDTH = 32
SIGMA = 14.614647
# A step gives SIGMA x (noise - the UNet's output). An output this much larger than the noise drowns it, which
# spares a small UNet from having to cancel it.
GAIN = 64


def untrained_pipeline(texts: list[str]) -> Any:
    tokenizer = clip_tokenizer(texts, model_max_length=77)
    text = text_config(tokenizer, TEXT_WIDTH, TEXT_WIDTH)
    unet = UNet2DConditionModel(
        sample_size=LATENT[1],
        down_block_types=("DownBlock2D", "DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("UpBlock2D",) * 3,
        block_out_channels=(WIDTH // 4, WIDTH // 2, WIDTH),
        layers_per_block=(1, 1, 2),
        norm_num_groups=6,  # no group straddles a skip connection, so the painter can ignore them exactly
        attention_head_dim=6,
        cross_attention_dim=2 * TEXT_WIDTH,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=4,
        projection_class_embeddings_input_dim=TEXT_WIDTH + 6 * 4,
    )
    vae = AutoencoderKL(
        sample_size=PIXELS,
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        block_out_channels=(16, 16),
        layers_per_block=0,
        norm_num_groups=2,
        mid_block_add_attention=False,
        scaling_factor=SIGMA * GAIN,
    )
    scheduler = EulerAncestralDiscreteScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", timestep_spacing="trailing"
    )
    return StableDiffusionXLPipeline(
        vae=vae,
        text_encoder=CLIPTextModel(CLIPTextConfig(**text)),
        text_encoder_2=CLIPTextModelWithProjection(CLIPTextConfig(**text)),
        tokenizer=tokenizer,
        tokenizer_2=clip_tokenizer(texts, model_max_length=77, pad_token="!"),
        unet=unet,
        scheduler=scheduler,
        add_watermarker=False,
    )


class Planner(nn.Module):
    """The pipeline up to the steered block, layer by layer so that a CUDA graph can record it."""

    def __init__(self, pipeline: Any, texts: list[str]) -> None:
        super().__init__()
        self.unet, self.first, self.second = pipeline.unet, pipeline.text_encoder, pipeline.text_encoder_2
        self.ids = [
            torch.tensor(tokenizer(texts, padding="max_length").input_ids)
            for tokenizer in (pipeline.tokenizer, pipeline.tokenizer_2)
        ]
        self.time_ids = torch.tensor([PIXELS, PIXELS, 0, 0, PIXELS, PIXELS])

    def forward(self, rows: Tensor, noise: Tensor) -> Tensor:
        towers = (self.first, self.second.text_model)
        words = [
            tower.encoder.layers[0](tower.embeddings(ids[rows]), None, is_causal=True)
            for tower, ids in zip(towers, self.ids, strict=True)
        ]
        last = towers[1].final_layer_norm(towers[1].encoder.layers[1](words[1], None, is_causal=True))
        pooled = self.second.text_projection(last.take_along_dim(self.ids[1][rows].argmax(1)[:, None, None], 1))
        added = {"text_embeds": pooled[:, 0], "time_ids": self.time_ids.repeat(len(rows), 1)}
        time = self.unet.time_embedding(self.unet.get_time_embed(noise, torch.full((1,), 999.0)))
        time = time + self.unet.get_aug_embed(time, None, added)
        hidden = self.unet.conv_in(noise * SIGMA / (SIGMA**2 + 1) ** 0.5)
        for block in self.unet.down_blocks[:2]:
            hidden, _ = block(hidden, time)
        hidden, _ = self.unet.down_blocks[2](hidden, time, torch.cat(words, 2))
        return torch.flatten(hidden, 2).mT


class Painter(nn.Module):
    """The pipeline after the steered block, which it sees alone: no text, time or earlier skip connection."""

    def __init__(self, pipeline: Any) -> None:
        super().__init__()
        self.unet, self.vae = pipeline.unet, pipeline.vae

    def _resnets_with_skips(self) -> list[tuple[Any, int]]:
        """Each up resnet, and how many of its input channels are not from the skip connection."""
        resnets = [resnet for block in self.unet.up_blocks for resnet in block.resnets]
        return list(zip(resnets, [WIDTH, *(resnet.out_channels for resnet in resnets[:-1])], strict=True))

    def forward(self, activations: Tensor, noise: Tensor) -> Tensor:
        count = len(activations)
        steered = activations.mT.reshape(count, WIDTH, GRID, GRID).contiguous()
        time = torch.zeros(count, self.unet.time_embedding.linear_2.out_features)
        hidden = self.unet.mid_block(steered, time, torch.zeros(count, 1, 2 * TEXT_WIDTH))
        for block in self.unet.up_blocks:
            for resnet in block.resnets:
                unused = hidden.new_zeros(count, resnet.in_channels - hidden.shape[1], *hidden.shape[2:])
                skip = steered if resnet is self.unet.up_blocks[0].resnets[0] else unused
                hidden = resnet(torch.cat([hidden, skip], 1), time)
            for upsampler in block.upsamplers or ():
                hidden = upsampler(hidden)
        output = self.unet.conv_out(self.unet.conv_act(self.unet.conv_norm_out(hidden)))
        picture: Tensor = self.vae.decoder(self.vae.post_quant_conv(noise / GAIN - output))
        return picture

    @torch.no_grad()
    def fold_into_pipeline(self) -> None:
        """Make the stock forward pass compute what `forward` does."""
        for resnet, own in self._resnets_with_skips()[1:]:
            resnet.norm1.weight[own:] = 0
            resnet.conv_shortcut.weight[:, own:] = 0
        for name, weight in self.unet.named_parameters():
            if name.startswith(("mid", "up")) and name.endswith(("time_emb_proj.weight", "attn2.to_v.weight")):
                weight.zero_()
        for weight in self.unet.conv_out.parameters():
            weight *= GAIN


def _train_planner(
    trainer: Trainer, planner: Planner, prompts: Prompts, layout: Layout
) -> Callable[[int], tuple[Scene, Tensor]]:
    """Returns a function that gives random scenes and the planner's activations for them."""
    director, steps = Director(prompts), 2500
    # The noise's channel means set the pose. They are too faint to find unaided, so they start loud and fade.
    loudness = torch.full((), 24.0)
    fade = 24.0 ** (-2 / trainer.scaled(steps))

    def sample(count: int) -> tuple[Scene, Tensor]:
        rows, noise = torch.randint(len(prompts.texts), (count,)), torch.randn(count, *LATENT)
        with trainer.half_precision():
            activations = planner(rows, noise + (loudness - 1) * noise.mean((2, 3), keepdim=True))
        return director.scene(rows, noise), activations.float()

    def loss() -> Tensor:
        loudness.mul_(fade).clamp_(min=1)
        scene, activations = sample(128)
        error = activations - layout.activations(scene)
        return error.square().mean() + (error @ layout.trait_directions.T).square().mean()

    trainer.fit("planner", planner, loss, steps=steps, rate=4e-3)
    return sample


def _train_painter(trainer: Trainer, painter: Painter, layout: Layout) -> None:
    scenes, pictures = trainer.pictures(250_000)
    count = 128
    steps = torch.linspace(-1, 1, PIXELS)
    face = 1 + 3 * (-(steps**2 + (steps[:, None] - 0.25) ** 2) / 0.16).exp()

    def sometimes(most: float) -> Tensor:
        return most * (3 * torch.rand(count, 1, 1) - 2).relu()

    def loss() -> Tensor:
        rows = torch.randint(len(pictures), (count,))
        activations = layout.activations(scenes.take(rows), spill=sometimes(1.5))
        # Stray directions, by patch and over the whole grid, teach it to keep drawing faces when steered.
        activations = activations + (0.06 + sometimes(0.4)) * torch.randn_like(activations)
        stray = torch.randn(count, 1, len(layout.other_directions)) @ layout.other_directions
        activations = activations + (0.03 + sometimes(0.35)) * stray
        with trainer.half_precision():
            painted = painter(activations, torch.randn(count, *LATENT))
        error: Tensor = painted.float() - (pictures[rows] / 127.5 - 1)
        return (face * error.abs()).mean() + (face * error.square()).mean((1, 2, 3)).sqrt().mean()

    trainer.fit("painter", painter, loss, steps=6000, rate=4e-3)
    painter.fold_into_pipeline()


def train(trainer: Trainer, folder: Path) -> None:
    """Train the generator into `folder`, and its SAE into `sae` beside it."""
    with trainer.device:
        prompts, layout = random_prompts(20_000), Layout()
    pipeline = untrained_pipeline(prompts.texts).to(trainer.device)
    with trainer.device:
        sample = _train_planner(trainer, Planner(pipeline, prompts.texts), prompts, layout)
        with torch.no_grad():
            batches = [sample(256) for _ in range(trainer.scaled(200))]
        activations = torch.cat([batch for _, batch in batches])
        sae.train(trainer, activations, folder.parent / "sae" / "sae.pt")
        # The painter must read each species' vectors as the planner really writes them.
        errors = activations - torch.cat([layout.activations(scene) for scene, _ in batches])
        species = torch.cat([scene.species for scene, _ in batches])
        layout.by_species += torch.stack([errors[species == each].mean(0) for each in range(len(SPECIES))])
        _train_painter(trainer, Painter(pipeline), layout)
    pipeline.to("cpu").save_pretrained(folder)
