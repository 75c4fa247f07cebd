"""Which files of a repository each kind of model needs."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from refute.plan.models import FeaturizerSpec, GeneratorSpec, ScorerSpec, Source

TEXT_FILE_SUFFIXES = (".json", ".txt", ".model", ".jinja")
OPEN_CLIP_CONFIG = "open_clip_config.json"
OPEN_CLIP_WEIGHTS = "open_clip_model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
# The config and the checkpoint of each SAE family that keeps a folder.
SAE_FOLDERS = {
    "sdxl_unbox": ("config.json", "state_dict.pth"),
    "saeuron": ("cfg.json", "sae.safetensors"),
    "sparsify": ("cfg.json", "sae.safetensors"),
    "saelens": ("cfg.json", "sae_weights.safetensors"),
}


@dataclass(frozen=True)
class Layout:
    # Configs and vocabularies: enough to check a plan, and to build the model with random weights.
    small: list[str]
    weights: list[str]


def layout(source: Source, listing: Collection[str]) -> Layout:
    """`listing` names what the repository holds. A required file is returned even if it is not there."""

    def text_files(*folders: str) -> set[str]:
        paths = (PurePosixPath(name) for name in listing if name.endswith(TEXT_FILE_SUFFIXES))
        return {str(path) for path in paths if str(path.parent) in folders}

    if source.code or not source.needs_files:
        return Layout([], sorted(source.pins))
    if isinstance(source, GeneratorSpec):
        suffix = f".{source.variant}.safetensors" if source.variant else ".safetensors"
        stems = dict.fromkeys(("unet", "vae"), "diffusion_pytorch_model") | {"text_encoder": "model"}
        if "text_encoder_2/config.json" in listing:
            stems["text_encoder_2"] = "model"
        small = {"model_index.json", "scheduler/scheduler_config.json", *(f"{part}/config.json" for part in stems)}
        small |= text_files("tokenizer", "tokenizer_2")
        return Layout(sorted(small), [f"{part}/{stem}{suffix}" for part, stem in stems.items()])
    if isinstance(source, FeaturizerSpec):
        if source.kind not in SAE_FOLDERS:
            return Layout([], [str(source.file)])
        config, checkpoint = (str(PurePosixPath(source.file or ".", name)) for name in SAE_FOLDERS[source.kind])
        return Layout([config], [checkpoint])
    if isinstance(source, ScorerSpec) and source.kind == "open_clip":
        return Layout([] if source.architecture else [OPEN_CLIP_CONFIG], [OPEN_CLIP_WEIGHTS])
    small = {name for name in text_files(".") if ".index." not in name}
    return Layout(sorted({"config.json", *small}), _weight_files(listing))


def _weight_files(listing: Collection[str]) -> list[str]:
    """One file, or else shards with their index."""
    shards = sorted(name for name in listing if re.fullmatch(r"model[^/]*-\d+-of-\d+\.safetensors", name))
    return [SHARD_INDEX, *shards] if shards and "model.safetensors" not in listing else ["model.safetensors"]
