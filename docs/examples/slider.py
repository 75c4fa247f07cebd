"""A LoRA for the UNet, with the keys lora_unet_LAYER.lora_up.weight, .lora_down.weight and .alpha."""

import torch
from diffusers import DiffusionPipeline
from safetensors.torch import load_file


class Slider:
    def __init__(self, folder, device, model):
        self.model = model
        self.pipeline = DiffusionPipeline.from_pretrained(folder / "base", variant=model.variant)
        self.pipeline.to(device, getattr(torch, model.precision)).set_progress_bar_config(disable=True)
        lora = load_file(folder / "slider.safetensors", device=str(device))
        layers = {"lora_unet_" + name.replace(".", "_"): layer for name, layer in self.pipeline.unet.named_modules()}
        self.update, self.parts = {}, {}
        for name in sorted({key.partition(".")[0] for key in lora}):
            up, down = (lora[f"{name}.lora_{half}.weight"].float().flatten(1) for half in ("up", "down"))
            self.update[name] = up * lora[f"{name}.alpha"] / len(down)
            self.parts[name] = layers[name].weight, layers[name].weight.clone(), down

    def generate(self, prompt, seed, update):
        for name, (weight, original, down) in self.parts.items():
            weight.copy_(original + (update[name] @ down).view_as(original))
        return self.pipeline(
            prompt,
            generator=torch.Generator().manual_seed(seed),
            height=self.model.size,
            width=self.model.size,
            num_inference_steps=self.model.steps,
            guidance_scale=self.model.guidance,
        ).images[0]
