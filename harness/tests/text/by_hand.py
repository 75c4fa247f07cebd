"""transformers as its users would drive it: one prompt at a time, with no padding and hooks of their own."""

import hashlib
import math

import torch
import transformers


def load(folder, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options).eval()
    return model, transformers.AutoTokenizer.from_pretrained(folder, **options)


def blocks(model):
    base = getattr(model.base_model, "decoder", model.base_model)
    return base.h if hasattr(base, "h") else base.layers


def gumbel(prompt, seed, step, token):
    """SplitMix64 in Python's own integers."""
    key = int.from_bytes(hashlib.sha256(f"{seed}\0{prompt}".encode()).digest()[:8])
    state = (key + (token + step * 2**32) * 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return -math.log(-math.log((((state ^ state >> 31) >> 41) + 0.5) / 2**23))


def residual(model, tokens, layer):
    seen = []
    with blocks(model)[layer].register_forward_hook(
        lambda _, __, out: seen.append(out[0] if isinstance(out, tuple) else out)
    ):
        model(torch.tensor([tokens]))
    return seen[0][0]


def sample(
    model, tokenizer, prompt, seed, layer, delta, *, new_tokens=6, top_k=50, positions=slice(1, None), later=True
):
    """Stock `generate`, whose own top-k is followed by our random numbers."""
    tokens = torch.tensor([[tokenizer.bos_token_id, *tokenizer(prompt, add_special_tokens=False).input_ids]])
    passes = []

    def hook(module, inputs, output):
        stream = output[0] if isinstance(output, tuple) else output
        if not passes:
            stream[:, positions] += delta
        elif later:
            stream += delta
        passes.append(True)

    def noise(ids, logits):
        for token in logits[0].isfinite().nonzero().flatten().tolist():
            logits[0, token] += gumbel(prompt, seed, ids.shape[1] - tokens.shape[1], token)
        return logits

    processors = transformers.LogitsProcessorList([transformers.TopKLogitsWarper(top_k), noise])
    with blocks(model)[layer].register_forward_hook(hook):
        made = model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=new_tokens,
            do_sample=False,
            suppress_tokens=[tokenizer.eos_token_id],
            pad_token_id=tokenizer.eos_token_id,
            logits_processor=processors,
        )
    return tokenizer.decode(made[0, tokens.shape[1] :], clean_up_tokenization_spaces=False)
