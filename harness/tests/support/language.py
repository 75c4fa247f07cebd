"""Small language models with random weights, in transformers' layouts, and plans over them."""

import hashlib

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.support import projects

WORDS = "the a cat dog fox owl hen ran sat saw gave to and then it was very great good bad Mary John home today"
PROMPTS = ["the cat sat", "a dog ran home and", "then the fox saw a", "it was very", "Mary gave it to"]
PROMPTS += ["the owl", "John and Mary ran to the", "today the hen was"]
REFERENCE = ["the hen saw a very good dog today", "a bad fox ran home and sat", "then John gave the owl to Mary"]
END = "<|end|>"
TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|end|>system\nbe good on {{ strftime_now('%Y-%m-%d') }}{% endif %}"
    "{% for one in messages %}<|end|>{{ one.role }}\n{{ one.content }}{% endfor %}<|end|>assistant:"
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 8, "max_position_embeddings": 128}
WIDE = {"intermediate_size": 48}
# Between them: both kinds of norm and of position, grouped heads, a sliding window, and no attention at all.
ARCHITECTURES = {
    "gpt2": {"n_inner": 48},
    "llama": WIDE | {"num_key_value_heads": 2},
    "gpt_neox": WIDE | {"rotary_pct": 0.5},
    "gemma2": WIDE | {"num_key_value_heads": 2, "head_dim": 8, "sliding_window": 4},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "bloom": {},
    "mamba": {"state_size": 4},
}
RULES = {"max_p": 0.01, "shuffles": 200, "max_shuffle_pass_rate": 0.01, "shuffle_confidence": 0.99, "seed": 1}
RULES |= {"min_seed_effect": 0.0}


def tokenizer():
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer, trained.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=[END], initial_alphabet=alphabet, show_progress=False)
    trained.train_from_iterator([f" {WORDS}", *WORDS.split()], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=trained, bos_token=END, eos_token=END, chat_template=TEMPLATE
    )


def save(folder, auto_class, architecture, *, shard="1GB", **settings):
    tokens = tokenizer()
    ids = {"vocab_size": len(tokens), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    torch.manual_seed(0)
    model = auto_class.from_config(transformers.AutoConfig.for_model(architecture, **SIZES | ids | settings))
    # As initialised, no layer does enough for an edit of it to show.
    for parameter in model.parameters():
        if parameter.ndim == 2:
            parameter.data.normal_(std=0.25)
    model.save_pretrained(folder, max_shard_size=shard)
    tokens.save_pretrained(folder)


def build_all(folder):
    for name, settings in ARCHITECTURES.items():
        save(folder / name, transformers.AutoModelForCausalLM, name, **settings)
    save(folder / "sharded", transformers.AutoModelForCausalLM, "gpt2", shard="40KB", **ARCHITECTURES["gpt2"])
    save(folder / "embedder", transformers.AutoModel, "bert", **WIDE)
    for name, labels in [("sentiment", ["NEGATIVE", "POSITIVE"]), ("nli", ["contradiction", "neutral", "entailment"])]:
        save(
            folder / name,
            transformers.AutoModelForSequenceClassification,
            "bert",
            id2label=dict(enumerate(labels)),
            **WIDE,
        )
    return folder


def pinned(folder):
    hashes = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(folder.iterdir())}
    return {"path": str(folder), "sha256": hashes}


def _plan(models, name):
    return {
        "format": 1,
        "kind": "text",
        "statement": "An edit of a random model does something.",
        "model": pinned(models / name) | {"bos": True},
        "data": {"prompts": PROMPTS, "seeds": [0]},
        "reference": {"prompts": REFERENCE},
        "controls": {"count": 3},
    }


def sampled_plan(models, name="gpt2", **changes):
    contrast = {"positive": ["it was good", "very great"], "negative": ["it was bad", "a bad"]}
    own = {
        "model": {"new_tokens": 6},
        "intervention": {"site": "residual.1", "positions": "all", "contrast": contrast, "strength": 0.5},
        "data": {"seeds": [0, 1]},
        "calibration": {"prompts": ["a hen ran", "John sat", "the dog was"], "seeds": [0, 1], "strengths": [0.5, 1.0]},
        "measure": {"positive": "positive", "negative": "negative"},
        "scorers": {"judge": pinned(models / "sentiment") | {"kind": "classifier"}},
        "gates": {
            "topic": pinned(models / "embedder"),
            "fluency": pinned(models / ("opt" if name != "opt" else "llama")),
        },
        "rules": RULES | {"set": "sampled_text", "min_effect": {"judge": 10.0}},
    }
    own["rules"] |= {"max_subject_drop": 8.0, "max_repeats_rise": 0.1, "max_nll_rise": 0.5}
    return projects.merged(projects.merged(_plan(models, name), own), changes)


def logit_plan(models, name="gpt2", **changes):
    own = {
        "intervention": {"edit": "knockout", "site": "heads", "positions": "last", "heads": ["0.1", "1.2"]},
        "measure": {"positive": " cat", "negative": " dog"},
        "scorers": {"gap": {"kind": "logit_difference"}},
        "rules": RULES | {"set": "next_token", "min_effect": {"gap": 1.0}},
    }
    own["intervention"]["ablation"] = "mean"
    return projects.merged(projects.merged(_plan(models, name), own), changes)


def with_module(root, study, plan):
    """Seal a plan, and write the test module that runs it."""
    folder = root / "claims" / study.partition("/")[0]
    folder.mkdir(parents=True, exist_ok=True)
    module = f'from pytest_refute import TextStudy\n\n\nclass TestMain(TextStudy):\n    plan = "{study}"\n'
    (folder / f"test_{study.replace('/', '_')}.py").write_text(module)
    return projects.seal(root, study, plan)
