"""What a causal language model's config says, with no weight loaded."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers

from refute.base.errors import ModelError
from refute.models.loading import config_in, reading

# A masked model such as RoBERTa also loads as a causal one, and then gives nonsense.
CAUSAL_ENDINGS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def causal_class(folder: Path) -> Any:
    config, classes = config_in(folder), transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    saved_as = (config.architectures or [config.model_type])[0]
    is_causal = not config.architectures or saved_as.endswith(CAUSAL_ENDINGS)
    if type(config) not in classes or config.is_encoder_decoder or not is_causal:
        raise ModelError(f"{folder} holds a {saved_as}, which is not a causal language model")
    return classes[type(config)]


def context_length(folder: Path) -> float:
    config = config_in(folder).get_text_config()
    return getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None) or math.inf


def weightless(folder: Path) -> Any:
    return _weightless(folder, (folder / "config.json").read_bytes())


@lru_cache(maxsize=1)
def _weightless(folder: Path, config: bytes) -> Any:
    with reading(folder), torch.device("meta"):
        return causal_class(folder)(config_in(folder))
