"""Find the revision and the hashes that fix a model."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from pydantic import ValidationError

from refute.authoring.choices import Choices
from refute.base.errors import PlanError
from refute.models import hub
from refute.models.layouts import SAE_FOLDERS, layout, require_files
from refute.models.library import Library
from refute.plan.models import DIRECTION_SUFFIXES, FeaturizerSpec, ScorerSpec, Source
from refute.plan.reading import Document

if TYPE_CHECKING:
    from refute.models.featurizers.base import Featurizer

# These are looked for in a folder. A file with another suffix must be named.
SOUGHT_SUFFIXES = (".pt", ".npy", ".safetensors")
WEIGHT_SUFFIXES = (*DIRECTION_SUFFIXES, ".ckpt", ".gguf")
KIND_OF_CHECKPOINT = {checkpoint: kind for kind, (_, checkpoint) in SAE_FOLDERS.items()}
# A local source is valid only with a hash, so this stands in until the real ones are known.
UNHASHED = {"sha256": {"unhashed": "0" * 64}}
BLIP = {"repo": "Salesforce/blip-vqa-base", "revision": "787b3d35d57e49572baabd22884b3d5a05acf072"}


def locate(option: str, name: str, root: Path) -> tuple[Document, list[str]]:
    """Where a plan finds a local folder or `OWNER/NAME[@COMMIT]`, and the files that it holds."""
    if (folder := Path(name).expanduser()).is_dir():
        files = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
        return {"path": relative(folder, root)}, files
    if folder.is_file():
        raise PlanError(
            f"{option} {name} is a single file. Give a model's folder, as diffusers' or transformers' save_pretrained "
            "writes it. diffusers reads a single-file checkpoint with from_single_file."
        )
    if folder.suffix in WEIGHT_SUFFIXES:
        raise PlanError(f"{option} {name}: no such file")
    match = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:@([0-9a-f]{7,40}))?", name)
    if not match:
        raise PlanError(f"{option} {name}: there is no such folder, and it is not OWNER/NAME or OWNER/NAME@COMMIT")
    commit, files = hub.list_files(match[1], match[2] or hub.latest_commit(match[1]))
    return {"repo": match[1], "revision": commit}, files


def generator_defaults(files: list[str]) -> Document:
    """For a pipeline with these files. Transformers were trained at 1,024 pixels, and FLUX can overflow float16."""
    half = any(re.match(r"(unet|transformer)/.*\.fp16[.-]", name) for name in files)
    settings = {"precision": "float16", "size": 512}
    if "transformer/config.json" in files:
        settings = {"precision": "bfloat16", "size": 1024, "batch": 8}
    return ({"variant": "fp16"} if half else {}) | settings


def asking(question: str, library: Library) -> Document:
    """What a study gains by putting a question to BLIP, as a further scorer."""
    judge = pinned({"kind": "question", "question": question} | BLIP, ScorerSpec, library)
    return {"scorers": {"question": judge}, "rules": {"min_effect": {"question": 10.0}}}


def relative(path: Path, root: Path) -> str:
    """Links are kept: in the hub's cache, one leads to a file with another name."""
    path = path.expanduser().absolute()
    # On Windows, no way leads from one drive to another.
    return Path(os.path.relpath(path, root) if path.drive == root.absolute().drive else path).as_posix()


def locate_featurizer(name: str, file: str | None, root: Path) -> Document:
    """As `locate`, with the checkpoint and the kind that its name shows. A lone file is taken for a direction."""
    path = Path(name).expanduser()
    if path.is_file():
        where, candidates = {"path": relative(path.parent, root)}, [path.name]
    else:
        where, files = locate("--sae", name, root)
        candidates = [found for found in files if PurePosixPath(found).is_relative_to(file or ".")]
    checkpoints = [PurePosixPath(found) for found in sorted(candidates)]
    # A family's folder holds other tensors beside its checkpoint.
    found = [(KIND_OF_CHECKPOINT[at.name], at.parent) for at in checkpoints if at.name in KIND_OF_CHECKPOINT]
    suffixes = DIRECTION_SUFFIXES if len(checkpoints) == 1 else SOUGHT_SUFFIXES
    found = found or [("direction", at) for at in checkpoints if at.suffix in suffixes]
    if not found:
        raise PlanError(
            f"--sae {name}: it holds no {', '.join([*KIND_OF_CHECKPOINT, *suffixes])} file"
            f"{f' at {file}' if file else ''}. Any other SAE needs a class of your own, named in the plan."
        )
    if len(found) > 1:
        raise PlanError(f"--sae {name} holds {len(found)} checkpoints. Name one, such as --sae-file {found[0][1]}")
    kind, checkpoint = found[0]
    return {"kind": kind} | where | ({"file": str(checkpoint)} if checkpoint.parts else {})


def pinned(section: Document, spec_type: type[Source], library: Library) -> Document:
    """With the hash of each file, configs too. A hub's are the ones that it publishes, so nothing is downloaded."""
    if "sha256" in section:
        return section
    spec = as_spec(section | UNHASHED, spec_type)
    if spec.repo and spec.revision:
        commit, files = hub.list_files(spec.repo, spec.revision)
        section = section | {"revision": commit}
        require_files(needed := layout(spec, files), files, spec.repo)
        hashes = {name: hub.describe(spec.repo, commit, name)[1] for name in needed.names}
    else:
        hashes = library.fetch(spec, pinning=True)[1].files
    pins: Document = {}
    for name, digest in hashes.items():
        pins.setdefault("git_blob" if len(digest) == hub.GIT_HASH_LENGTH else "sha256", {})[name] = digest
    return section | pins


def only_weights_pinned(section: Document, name: str = "") -> Document:
    """The lock covers a local model's configs, so they can be edited until the plan is sealed."""
    if "sha256" not in section:
        return {
            key: only_weights_pinned(part, key) if isinstance(part, dict) else part for key, part in section.items()
        }
    if "path" not in section or name == "featurizer":
        return section
    pins = section["sha256"].items()
    return section | {"sha256": {file: pin for file, pin in pins if ".safetensors" in file}}


def as_spec[Spec: Source](section: Document, spec_type: type[Spec]) -> Spec:
    try:
        return spec_type.model_validate(section)
    except ValidationError as cause:
        error = cause.errors()[0]
        raise PlanError(": ".join([*map(str, error["loc"]), error["msg"].removeprefix("Value error, ")])) from None


def stated(fields: Document) -> Document:
    return {key: value for key, value in fields.items() if value is not None}


def chosen_featurizer(choices: Choices, library: Library, *, for_text: bool = False) -> tuple[Document, "Featurizer"]:
    """The section for `--sae`, with its number of features read from the checkpoint itself."""
    import torch

    from refute.models.featurizers import goodfire, read_featurizer
    from refute.models.featurizers.direction import arrays_in
    from refute.models.loading import Loading

    section = locate_featurizer(str(choices.sae), choices.sae_file, library.root)
    if section["kind"] == "direction":
        section = pinned(section | {"features": 1}, FeaturizerSpec, library)
        folder = library.fetch(FeaturizerSpec.model_validate(section))[0]
        if arrays_in(folder / section["file"]).keys() == goodfire.SHAPES.keys():
            section["kind"] = "goodfire"
    # The two write the same files.
    if section["kind"] in ("saeuron", "sparsify"):
        section["kind"] = "sparsify" if for_text else "saeuron"
    if lacking := choices.lacking(*{"goodfire": ["sae_k"], "saelens": ["reads"]}.get(section["kind"], [])):
        raise PlanError(f"--sae {choices.sae} needs {lacking[0]}, which {section['kind']} files do not state")
    section |= {"features": 1} | stated({"k": choices.sae_k, "reads": choices.reads})
    spec = as_spec(section := pinned(section, FeaturizerSpec, library), FeaturizerSpec)
    loaded = read_featurizer(spec, Loading(library.fetch(spec)[0], torch.device("cpu")))
    return section | {"features": len(loaded.directions)}, loaded
