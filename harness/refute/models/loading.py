"""Build a model from its folder, with every weight accounted for, or with random weights for a rehearsal."""

import logging
import pickle
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from refute.base.errors import ModelError, RefuteError

REHEARSAL_SEED = 0
VOCABULARIES = (
    "tokenizer.json",
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "tokenizer.model",
    "sentencepiece.bpe.model",
    "spm.model",
)


@dataclass(frozen=True)
class Loading:
    """Where a model comes from, and where it goes."""

    folder: Path
    device: torch.device
    rehearse: bool = False
    # The plan's sealed files, for the user's own classes.
    code: Mapping[str, bytes] = field(default_factory=dict)

    def dtype(self, precision: str) -> torch.dtype:
        """For a scorer: half precision on a CPU is both slower and worse."""
        return torch.float32 if self.device.type == "cpu" else getattr(torch, precision)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Libraries raise many kinds of error on a bad file, and seldom name it."""
    try:
        yield
    except (RefuteError, torch.OutOfMemoryError):
        raise
    except Exception as cause:
        raise ModelError(f"cannot load {path}: {type(cause).__name__}: {cause}") from cause


@contextmanager
def random_weights(device: torch.device, dtype: torch.dtype = torch.float32) -> Iterator[None]:
    """Modules built here are seeded, and made on the device in `dtype` with no larger copy first."""
    default = torch.get_default_dtype()
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), device:
        torch.manual_seed(REHEARSAL_SEED)
        torch.set_default_dtype(dtype)
        try:
            yield
        finally:
            torch.set_default_dtype(default)


def pretrained(
    model_class: Any, loading: Loading, dtype: torch.dtype, subfolder: str = "", variant: str | None = None
) -> Any:
    """A transformers or diffusers model. Both libraries only warn when weights are missing or unused."""
    folder = loading.folder / subfolder
    from_diffusers = hasattr(model_class, "load_config")
    with reading(folder):
        if loading.rehearse:
            with random_weights(loading.device, dtype):
                if from_diffusers:
                    model = model_class.from_config(model_class.load_config(folder))
                else:
                    model = model_class(model_class.config_class.from_pretrained(folder))
        else:
            model, report = model_class.from_pretrained(
                folder,
                variant=variant,
                use_safetensors=True,
                local_files_only=True,
                output_loading_info=True,
                **{"torch_dtype" if from_diffusers else "dtype": dtype},
            )
            for key, problem in [("missing", "lacks"), ("unexpected", "has unused"), ("mismatched", "has misshapen")]:
                if names := sorted(map(str, report.get(f"{key}_keys", ()))):
                    raise ModelError(f"{folder} {problem} weights: {', '.join(names[:3])} ({len(names)} in all)")
        return model.to(loading.device).eval().requires_grad_(False)


def tokenizer_in(folder: Path, *, rehearse: bool) -> Any:
    # Given no vocabulary, transformers makes an empty tokenizer, to which all texts are alike.
    if not rehearse and not any((folder / name).exists() for name in VOCABULARIES):
        raise ModelError(f"{folder} lacks the tokenizer's vocabulary: one of {', '.join(VOCABULARIES)}")
    return _tokenizer(folder, max((file.stat().st_ctime_ns for file in folder.glob("*")), default=0))


@lru_cache(maxsize=8)
def _tokenizer(folder: Path, last_changed: int) -> Any:
    from transformers import AutoTokenizer

    with reading(folder):
        return AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)


def config_in(folder: Path) -> Any:
    from transformers import AutoConfig

    with reading(folder):
        return AutoConfig.from_pretrained(folder, local_files_only=True, trust_remote_code=False)


def image_processor_in(folder: Path) -> Any:
    from transformers import AutoImageProcessor

    with reading(folder):
        return AutoImageProcessor.from_pretrained(folder, local_files_only=True)


def tensors_in(path: Path) -> dict[str, Any]:
    """A checkpoint's contents, under the file's name if they are no dict. Pickled code is refused, never run."""
    from safetensors.torch import load_file

    with reading(path):
        if path.suffix == ".safetensors":
            return load_file(path)
        try:
            contents = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise ModelError(
                f"cannot load {path}: it is damaged, or holds Python objects other than tensors, whose loading could "
                "run code. Save only tensors in it, or save it as .safetensors or, for an array, as .npy."
            ) from None
        return contents if isinstance(contents, dict) else {path.stem: contents}


def quieten_libraries() -> None:
    """Their progress bars would break ours, and each warning that matters is an error here."""
    for library in filter(None, map(sys.modules.get, ("diffusers", "transformers"))):
        library.utils.logging.set_verbosity_error()
        library.utils.logging.disable_progress_bar()
    for category in (DeprecationWarning, FutureWarning):
        warnings.filterwarnings("ignore", category=category, module="diffusers")
    # It calls every model random, because we load the weights ourselves.
    logging.getLogger("open_clip").setLevel(logging.ERROR)
