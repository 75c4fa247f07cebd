"""Small tokenizers in the stock classes: a token for each word of the world, and bytes for the rest."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import sentencepiece
from tokenizers import models, pre_tokenizers
from transformers import CLIPTokenizer, SiglipTokenizer

END_OF_WORD = "</w>"


def clip_tokenizer(texts: Iterable[str], **settings: Any) -> Any:
    """As in CLIP's own vocabulary, "!" is the first token and the end of text the last."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    pieces = [*alphabet, *(letter + END_OF_WORD for letter in alphabet)]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    merges: list[tuple[str, str]] = []
    for word in sorted({word for text in texts for word in re.findall("[a-z]+", text)}):
        while len(split := models.BPE(vocabulary, merges, end_of_word_suffix=END_OF_WORD).tokenize(word)) > 1:
            merges.append((split[0].value, split[1].value))
            vocabulary.setdefault(split[0].value + split[1].value, len(vocabulary))
    vocabulary |= {"<|startoftext|>": len(vocabulary), "<|endoftext|>": len(vocabulary) + 1}
    return CLIPTokenizer(vocabulary, merges, **settings)


def text_config(tokenizer: Any, width: int, projection: int) -> dict[str, int]:
    """The settings of a two-layer transformers text tower."""
    return {
        "vocab_size": len(tokenizer),
        "max_position_embeddings": tokenizer.model_max_length,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": 2,
        "num_attention_heads": width // 8,
        "projection_dim": projection,
    }


def siglip_tokenizer(texts: Iterable[str], folder: Path) -> Any:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type="bpe",
        vocab_size=520,
        hard_vocab_limit=False,
        byte_fallback=True,
        character_coverage=1.0,
        normalization_rule_name="identity",
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    file = folder / "spiece.model"
    file.write_bytes(model.getvalue())
    return SiglipTokenizer(str(file), model_input_names=["input_ids"])
