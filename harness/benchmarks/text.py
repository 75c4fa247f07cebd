"""Time how two of the GPT-2 claims make their outputs, against well-batched scripts on stock transformers.

python harness/benchmarks/text.py [--device cuda] [--models DIR]

Both sides have random weights in float32. The scripts get the best of several batch sizes, each timed on one batch.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch

from refute.compute.session import Session
from refute.compute.settings import Settings
from refute.models.generators.language import LanguageModel
from refute.models.loading import Loading
from refute.plan.sealing import open_sealed
from refute.study.run import run_study

ROOT = Path(__file__).parents[2]


def sample(model, plan, inputs):
    """`generate`, with a hook that adds each row's own direction."""
    deltas = torch.randn(len(inputs.input_ids), 1, model.config.hidden_size, device=model.device)
    count = plan.model.new_tokens
    with model.transformer.h[plan.intervention.layer].register_forward_hook(lambda _, __, output: output + deltas):
        model.generate(**inputs, do_sample=True, top_k=50, max_new_tokens=count, min_new_tokens=count, pad_token_id=0)


def knock_out(model, plan, inputs):
    """A whole forward pass, with a hook on each layer that has an edited head."""
    keep = torch.rand(len(inputs.input_ids), model.config.hidden_size, device=model.device) > 0.1
    layers = {layer for layer, _ in plan.intervention.units}

    def hook(_, given):
        given[0][:, -1] *= keep

    handles = [model.transformer.h[layer].attn.c_proj.register_forward_pre_hook(hook) for layer in layers]
    positions = (inputs.attention_mask.cumsum(1) - 1).clamp(min=0)
    model(**inputs, position_ids=positions, logits_to_keep=1, use_cache=False).logits.cpu()
    for handle in handles:
        handle.remove()


def script_seconds(plan, folder, script):
    """For one output, and at which batch size."""
    generator = LanguageModel(plan.model, Loading(folder, torch.device(options.device), rehearse=True))
    tokenizer, timings = generator.prompter.tokenizer, {}
    tokenizer.pad_token = tokenizer.eos_token
    # As refute does, it puts prompts of like length together. The batch is cut from the middle.
    prompts = sorted((prompt for prompt, _ in plan.data.pairs() for _ in range(plan.arm_count)), key=len)
    sizes = (46, 46, 115, 253) if options.device == "cpu" else (253, 253, 1012, len(prompts))
    for size in sizes:
        start = (len(prompts) - size) // 2
        texts = [tokenizer.bos_token * bool(plan.model.bos) + prompt for prompt in prompts[start : start + size]]
        began = time.perf_counter()
        script(
            generator.model,
            plan,
            tokenizer(texts, padding=True, padding_side="left", return_tensors="pt").to(options.device),
        )
        torch.ones(1, device=options.device).item()
        timings[size] = (time.perf_counter() - began) / size
    return min((seconds, size) for size, seconds in timings.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", type=Path, help="as --refute-models; only configs and vocabularies are read")
    options = parser.parse_args()
    print(
        torch.cuda.get_device_name() if options.device == "cuda" else f"{os.cpu_count()} cores",
        "torch",
        torch.__version__,
    )
    for claim, script in [("ioi_inhibition", knock_out), ("gpt2_sentiment", sample)]:
        sealed = open_sealed(ROOT, f"{claim}/main")
        plan = sealed.scored_plan
        with tempfile.TemporaryDirectory() as scratch:
            with Session(
                Settings(Path(scratch), options.device, options.models, rehearsal=Path(scratch)), ROOT
            ) as session:
                evidence = run_study(sealed, session).evidence
                folder = session.library.fetch_small(plan.model)
            with torch.no_grad():
                theirs, size = script_seconds(plan, folder, script)
        ours = evidence.effort.steady_seconds[plan.outputs_noun] / evidence.effort.images_made
        paths = {maker.path for maker in evidence.makers.values() if maker.audit}
        print(
            f"{claim}: {1000 * ours:.2f} ms each ({', '.join(paths)} path), against {1000 * theirs:.2f} in batches "
            f"of {size}: {theirs / ours:.2f}x. The whole study took {evidence.effort.total_seconds:.1f} s.",
            flush=True,
        )
