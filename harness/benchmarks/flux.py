"""Rehearse a study of FLUX.1-schnell's architecture at full size, on random weights, beside the stock pipeline.

python harness/benchmarks/flux.py [--site SITE] [--shrunken]

It needs no network and no files, and a GPU of 80 GB. With --shrunken, the same steps run on small models on the CPU.
"""

import argparse
import csv
import json
import tempfile
import time
from pathlib import Path

import diffusers
import tomlkit
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from refute.compute.session import Session
from refute.compute.settings import Settings
from refute.models.generators.diffusion import DiffusionGenerator
from refute.models.loading import Loading
from refute.plan.sealing import SealedPlan, seal_plan
from refute.receipts.schema import SCORES
from refute.study.run import run_study
from refute.verdict import Verdict

ANIMALS = ["dog", "cat", "lion", "wolf", "goat", "zebra", "panda"]
PROMPTS = [f"a photo of a {animal}" for animal in ANIMALS]
# The transformer's defaults are schnell's. The encoders are CLIP ViT-L/14 and T5 v1.1 XXL.
FULL = {
    "transformer": {},
    "vae": {"block_out_channels": [128, 256, 512, 512]},
    "text_encoder": {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12},
    "text_encoder_2": {"d_model": 4096, "d_ff": 10240, "num_heads": 64, "num_layers": 24},
}
SHRUNKEN = {
    "transformer": {"num_attention_heads": 1, "num_single_layers": 1, "joint_attention_dim": 16},
    "vae": {"block_out_channels": [32] * 4},
    "text_encoder": {"hidden_size": 768, "intermediate_size": 16, "num_attention_heads": 12, "num_hidden_layers": 1},
    "text_encoder_2": {"d_model": 16, "d_ff": 16, "num_heads": 1, "num_layers": 1},
}


def write_configs(folder: Path, sizes: dict) -> None:
    vae = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    vae |= {"latent_channels": 16, "layers_per_block": 2, "scaling_factor": 0.3611, "shift_factor": 0.1159}
    vae |= {"use_quant_conv": False, "use_post_quant_conv": False}
    with torch.device("meta"):
        diffusers.FluxTransformer2DModel(**sizes["transformer"]).save_config(folder / "transformer")
        diffusers.AutoencoderKL(**sizes["vae"], **vae).save_config(folder / "vae")
    transformers.CLIPTextConfig(**sizes["text_encoder"], eos_token_id=2).save_pretrained(folder / "text_encoder")
    t5 = transformers.T5Config(**sizes["text_encoder_2"], feed_forward_proj="gated-gelu")
    t5.save_pretrained(folder / "text_encoder_2")
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(["<pad>", "a", "photo", "of", *ANIMALS])}))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    for name, length in [("tokenizer", 77), ("tokenizer_2", 512)]:
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="<pad>", model_max_length=length
        )
        tokenizer.save_pretrained(folder / name)
    (scheduler := diffusers.FlowMatchEulerDiscreteScheduler()).save_pretrained(folder / "scheduler")
    index = {"_class_name": "FluxPipeline", "scheduler": ["diffusers", type(scheduler).__name__]}
    (folder / "model_index.json").write_text(json.dumps(index))


def plan(site: str, *, shrunken: bool) -> dict:
    # A rehearsal reads no weights, and so checks no hash.
    unread = {"path": "flux", "sha256": {"unread": "0" * 64}}
    rules = {"set": "whole_image", "min_effect": {"clip": 2.0}, "max_p": 0.01, "max_shuffle_pass_rate": 0.01}
    mask = {} if site.startswith("text_encoder") else {"box": [0.25, 0.25, 0.75, 0.75]}
    return {
        "format": 1,
        "statement": "A feature of a random SAE adds a hat.",
        "model": unread | {"precision": "bfloat16", "size": 512, "steps": 4, "guidance": 0.0}
        | ({"precision": "float32", "size": 64, "steps": 2} if shrunken else {}),
        "featurizer": unread | {"kind": "goodfire", "file": "unread", "features": 12288, "k": 20},
        "intervention": {"site": site, "feature": 0, "mask": mask, "strength": "calibrated"},
        "data": {"prompts": PROMPTS[:4], "seeds": [0]},
        "calibration": {"prompts": PROMPTS[4:5], "seeds": [0], "strengths": [1.0, 2.0]},
        "reference": {"prompts": PROMPTS[5:], "seeds": [0]},
        "controls": {"count": 2 if shrunken else 20},
        "measure": {"positive": "an animal wearing a hat", "negative": "an animal without a hat"},
        "scorers": {"clip": unread | {"kind": "open_clip", "architecture": "ViT-B-32" if shrunken else "ViT-L-14"}},
        "rules": rules | {"shuffles": 200, "seed": 1, "min_seed_effect": 1.0, "max_subject_drop": 5.0},
    }  # fmt: skip


def script_seconds(sealed: SealedPlan, device: str) -> tuple[float, int]:
    """For one image, and at which batch size: the stock pipeline with a hook, cached embeddings and no PNG."""
    spec = sealed.scored_plan.model
    pipeline = DiffusionGenerator(spec, Loading(sealed.root / "flux", torch.device(device), rehearse=True)).pipeline
    pipeline.vae.disable_slicing()
    text, pooled, _ = pipeline.encode_prompt(PROMPTS[0], None)
    block, timings = pipeline.transformer.transformer_blocks[18], {}
    for size in (4, 12, 23):
        deltas = torch.randn(size, 1, pipeline.transformer.inner_dim).to(text)
        with block.register_forward_hook(lambda _, __, output, deltas=deltas: (output[0], output[1] + deltas)):
            # The first call plans its kernels.
            for steps in (1, spec.steps):
                began = time.perf_counter()
                embeddings = {
                    "prompt_embeds": text.expand(size, -1, -1),
                    "pooled_prompt_embeds": pooled.expand(size, -1),
                }
                pipeline(**embeddings, height=spec.size, width=spec.size, num_inference_steps=steps, guidance_scale=0)
                timings[size] = (time.perf_counter() - began) / size
    return min((seconds, size) for size, seconds in timings.items())


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--site", default="transformer_blocks.18")
    arguments.add_argument("--shrunken", action="store_true")
    options, began = arguments.parse_args(), time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_configs(root / "flux", SHRUNKEN if options.shrunken else FULL)
        (root / "prereg/flux").mkdir(parents=True)
        (root / "prereg/flux/main.toml").write_text(tomlkit.dumps(plan(options.site, shrunken=options.shrunken)))
        settings = Settings(root / "artifacts", "cpu" if options.shrunken else "cuda", rehearsal=root / "rehearsal")
        with Session(settings, root) as session:
            result = run_study(sealed := seal_plan(root, "flux/main"), session)
        whole = time.perf_counter() - began
        with torch.no_grad():
            theirs, size = script_seconds(sealed, settings.device)
    images = [row["image"] for row in csv.DictReader(result.files[SCORES].splitlines())]
    effort, batch = result.evidence.effort, result.evidence.steering.batch
    for maker in result.evidence.makers.values():
        print(maker.model, maker.device, maker.precision, maker.path, maker.audit, sep=", ")
    print(f"torch {torch.__version__}, diffusers {diffusers.__version__}, transformers {transformers.__version__}")
    print(f"{options.site}: {len(images)} images, {len(set(images))} distinct, {batch} at once")
    for stage, seconds in effort.steady_seconds.items():
        print(f"{stage}: {1000 * seconds / len(images):.1f} ms an image")
    ratio = theirs * len(images) / effort.steady_seconds["images"]
    print(f"the stock pipeline: {1000 * theirs:.1f} ms an image, in batches of {size}: {ratio:.2f}x")
    print(f"{whole:.0f} s in all; peak GPU memory reserved: {effort.peak_gpu_bytes / 1e9:.1f} GB")
    assert result.judgement.verdict is Verdict.NO_VERDICT
    assert len(set(images)) == len(images), "some arm was not edited"
