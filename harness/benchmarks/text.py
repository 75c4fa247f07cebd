"""Time how a language model's outputs are made, against well-batched scripts on stock transformers.

python harness/benchmarks/text.py [ROW...] [--device cuda] [--models DIR]

Both sides have random weights and go from prompts to texts, or to two logits. The scripts get the best of several
batch sizes, each timed on one batch after a warm-up. refute is timed on all of a claim's test prompts, after its audit.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch
import transformers

from refute.compute.session import Session
from refute.compute.settings import Settings
from refute.models.causal import causal_class
from refute.models.loading import Loading, pretrained, tokenizer_in
from refute.plan.sealing import open_sealed
from refute.plan.text import TextPlan
from refute.study.controls import edited_arms, study_arms
from refute.study.experiment import TEST
from refute.study.kinds import experiment_for

ROOT = Path(__file__).parents[2]
LONGER = {"precision": "bfloat16", "new_tokens": 64}
# Each with its claim, and what is changed in its model.
ROWS = {
    "heads": ("ioi_inhibition", {}),
    "gpt2": ("gpt2_sentiment", {}),
    "gpt2_bfloat16": ("gpt2_sentiment", LONGER),
    "gemma": ("gpt2_sentiment", LONGER),
}


def sample(model, tokenizer, plan, inputs):
    """`generate`, with a hook that adds each row's own direction."""
    deltas = torch.randn(len(inputs.input_ids), 1, model.config.hidden_size).to(model.device, model.dtype)
    count, blocks = plan.model.new_tokens, getattr(model.base_model, "h", None) or model.base_model.layers
    with blocks[plan.intervention.layer].register_forward_hook(lambda _, __, output: output + deltas):
        tokens = model.generate(
            **inputs, do_sample=True, top_k=50, max_new_tokens=count, min_new_tokens=count, pad_token_id=0
        )
    return tokenizer.batch_decode(tokens[:, -count:].tolist())


def knock_out(model, tokenizer, plan, inputs):
    """A whole forward pass, with a hook on each layer that has an edited head."""
    keep = torch.rand(len(inputs.input_ids), model.config.hidden_size, device=model.device) > 0.1
    layers = {layer for layer, _ in plan.intervention.units}

    def hook(_, given):
        given[0][:, -1] *= keep

    handles = [model.transformer.h[layer].attn.c_proj.register_forward_pre_hook(hook) for layer in layers]
    positions = (inputs.attention_mask.cumsum(1) - 1).clamp(min=0)
    logits = model(**inputs, position_ids=positions, logits_to_keep=1, use_cache=False).logits[:, 0]
    for handle in handles:
        handle.remove()
    return logits.gather(1, inputs.input_ids[:, -2:]).tolist()


def script_seconds(plan, folder):
    """For one output, and at which batch size."""
    loading = Loading(folder, torch.device(options.device), rehearse=True)
    model = pretrained(causal_class(folder), loading, getattr(torch, plan.model.precision))
    tokenizer, timings = tokenizer_in(folder, rehearse=False), {}
    tokenizer.pad_token = tokenizer.eos_token
    # As refute does, it puts prompts of like length together. The batch is cut from the middle.
    prompts = sorted((prompt for prompt, _ in plan.data.pairs() for _ in range(plan.arm_count)), key=len)
    for size in (46, 46, 115, 253) if options.device == "cpu" else (253, 253, 1012, 1012, len(prompts), len(prompts)):
        start = (len(prompts) - size) // 2
        texts = [tokenizer.bos_token * bool(plan.model.bos) + prompt for prompt in prompts[start : start + size]]
        began = time.perf_counter()
        inputs = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt").to(options.device)
        (sample if plan.model.new_tokens else knock_out)(model, tokenizer, plan, inputs)
        timings[size] = (time.perf_counter() - began) / size
    return min((seconds, size) for size, seconds in timings.items())


def plan_for(row, session, scratch):
    claim, changes = ROWS[row]
    document = open_sealed(ROOT, f"{claim}/main").scored_plan
    model, intervention = document.model.model_copy(update=changes), document.intervention
    if row == "gemma":
        # The config's defaults are Gemma-2-2B's. It keeps GPT-2's tokenizer, and is edited half way up as that is.
        folder, words = scratch / row, tokenizer_in(session.library.fetch_small(model), rehearse=False)
        ends = {"bos_token": words.bos_token, "eos_token": words.eos_token}
        transformers.PreTrainedTokenizerFast(tokenizer_object=words.backend_tokenizer, **ends).save_pretrained(folder)
        transformers.Gemma2Config(architectures=["Gemma2ForCausalLM"]).save_pretrained(folder)
        model = model.model_copy(update={"repo": None, "revision": None, "git_blob": {}, "path": str(folder)})
        intervention = intervention.model_copy(update={"site": "residual.13"})
    return document.model_copy(update={"model": model, "intervention": intervention})


def refute_seconds(plan: TextPlan, session: Session):
    """For one output, with how it was made."""
    experiment = experiment_for(session, plan, "benchmark")
    reference, _ = experiment.reference()
    magnitude = 0.2 * reference.median_norm if plan.intervention.has_strength else None
    began = time.perf_counter()
    experiment.generate(plan.data.pairs(), study_arms(edited_arms(plan, reference, None, ()), magnitude), TEST)
    ledger, whole = experiment.ledger, time.perf_counter() - began
    steady, maker = ledger.steady_seconds[plan.outputs_noun], ledger.used[-1][-1].maker
    how = f"{maker['path']} path, audited in {whole - steady:.1f} s: {maker['audit']}; {ledger.peak_bytes / 1e9:.1f} GB"
    return steady / ledger.images_made, how


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["heads", "gpt2"], help=", ".join(ROWS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", type=Path, help="as --refute-models; only configs and vocabularies are read")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    print(torch.cuda.get_device_name() if on_gpu else f"{os.cpu_count()} cores", "torch", torch.__version__)
    for row in options.rows:
        with tempfile.TemporaryDirectory() as name, torch.no_grad():
            scratch = Path(name)
            with Session(Settings(scratch, options.device, options.models, rehearsal=scratch), ROOT) as session:
                plan = plan_for(row, session, scratch)
                (ours, how), folder = refute_seconds(plan, session), session.library.fetch_small(plan.model)
            theirs, size = script_seconds(plan, folder)
        print(
            f"{row}: {1000 * ours:.3f} ms each, against {1000 * theirs:.3f} in batches of {size}: {theirs / ours:.2f}x"
        )
        print(f"  {how}", flush=True)
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
