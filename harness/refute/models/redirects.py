"""Files and settings that would send a library's loader to bytes that were never hashed."""

import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from refute.base.errors import ModelError
from refute.models.layouts import Layout, is_shard_index

# transformers and diffusers would read what these point to, in place of the file that was hashed.
REDIRECTING_FILES = ("*.safetensors.index*.json", "adapter_config.json")
# Such as tokenizer_file and configuration_files.
REDIRECTING_KEY = re.compile(r".*_files?|bpe_path|transformers_weights")


def refuse_strays(folder: Path, needed: Layout) -> None:
    for parent in {(folder / name).parent for name in needed.weights}:
        for stray in (file for pattern in REDIRECTING_FILES for file in parent.glob(pattern)):
            if stray.relative_to(folder).as_posix() not in needed.weights:
                raise ModelError(f"{stray} would load weights that are not pinned. Remove it.")


def refuse_redirects(folder: Path, names: Collection[str]) -> None:
    hashed = [folder / name for name in names]
    for path in hashed:
        if is_shard_index(path.name):
            _check_shards(path, hashed)
        elif path.name.endswith("config.json"):
            for key, target in _paths_in(_settings(path)):
                # Many configs name a file of their author's machine, which the loader ignores if it is absent.
                for file in filter(os.path.isfile, (path.parent / target, Path(target))):
                    if not any(map(file.samefile, hashed)):
                        raise ModelError(
                            f"{path}: {key} would load {target}, which is not pinned. Remove that setting."
                        )


def _settings(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        # Its loader gives the message.
        return None


def _paths_in(settings: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(settings, dict):
        yield from (found for name, value in settings.items() for found in _paths_in(value, name))
    elif isinstance(settings, list):
        yield from (found for value in settings for found in _paths_in(value, key))
    elif isinstance(settings, str) and REDIRECTING_KEY.fullmatch(key):
        yield key, settings


def _check_shards(index: Path, pinned: list[Path]) -> None:
    try:
        shards = set(map(str, json.loads(index.read_bytes())["weight_map"].values()))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ModelError(f"{index} is not an index of shards. Get it again.") from None
    if others := sorted(name for name in shards if index.parent / name not in pinned):
        raise ModelError(f"{index} names {others[0]}, which is not among the model's shards. Get the whole model.")
