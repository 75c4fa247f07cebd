"""Turn settings into commented plan files and test modules. Nothing that exists is ever replaced."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import tomlkit

from refute.base import project
from refute.base.errors import PlanError
from refute.plan.base import BasePlan
from refute.plan.reading import Document
from refute.plan.schema import Plan

MODELS, CLAIM = "_models.toml", "_claim.toml"
# Their keys are file names, scorers or studies, so the table has the comment.
LISTINGS = ("sha256", "git_blob", "min_effect", "min_effect_in_sd", "parents")
GPU_MODULE = "import pytest\n\nfrom pytest_refute import {base}\n\npytestmark = pytest.mark.gpu\n"
CPU_MODULE = "from pytest_refute import {base}\n"
TEST_CLASS = '\n\nclass Test{name}({base}):\n    plan = "{study}"\n'


@dataclass(frozen=True)
class Example:
    """A field that is written commented out, for the user to fill in."""

    value: Any


def preset(name: str) -> Document:
    return tomllib.loads((resources.files(__package__) / "presets" / f"{name}.toml").read_text("utf-8"))


def plan_text(title: str, document: Document, kind: str = "") -> str:
    comments = preset("comments") | (preset("text_comments") if kind == "text" else {})
    body = "\n".join(_lines(document, (), comments))
    return f"# {title}\n\n{body.lstrip()}\n"


def _lines(table: Document, path: tuple[str, ...], comments: Mapping[str, str]) -> Iterator[str]:
    for key, value in sorted(table.items(), key=lambda item: isinstance(item[1], dict)):
        comment = comments.get(".".join([*path[:1], key]), comments.get(key))
        above = [f"# {comment}"] if comment and not (path and path[-1] in LISTINGS) else []
        if isinstance(value, dict):
            if not value or not all(isinstance(part, dict) for part in value.values()):
                yield from ["", *above, f"[{'.'.join([*path, key])}]"]
            yield from _lines(value, (*path, key), comments)
            continue
        item = tomlkit.item(value.value if isinstance(value, Example) else value)
        if isinstance(value, list) and any(isinstance(one, dict) for one in value):
            item = tomlkit.array()
            item.extend(value)
        if key in ("prompts", "positive", "negative") and isinstance(value, list):
            item.multiline(True)
        yield from [*above, f"{'# ' * isinstance(value, Example)}{tomlkit.key(key).as_string()} = {item.as_string()}"]


def module_files(root: Path, study: str, plan: BasePlan) -> dict[Path, str]:
    """A study's test module, with the package markers that are still missing."""
    claim, name = project.split_study(study)
    base, gpu = "HumanStudy", False
    if isinstance(plan, Plan):
        base = "TextStudy" if plan.output != "image" else "CropStudy" if plan.detectors else "WholeImageStudy"
        gpu = plan.needs_gpu
    name = name.replace("-", "_")
    template = (GPU_MODULE if gpu else CPU_MODULE) + TEST_CLASS
    folder = root / "claims" / claim
    # Without the outer one, a claim named `random` would hide Python's module of that name.
    markers = {marker: "" for marker in (folder.parent / "__init__.py", folder / "__init__.py") if not marker.exists()}
    module = template.format(base=base, name=name.title().replace("_", ""), study=study)
    return markers | {folder / f"test_{name}.py": module}


def create(files: Mapping[Path, str]) -> None:
    """Write all of these files, or none."""
    written = []
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                written.append(path)
                file.write(text.encode())
    except BaseException as cause:
        for path in written:
            path.unlink()
        if isinstance(cause, FileExistsError):
            raise PlanError(f"{cause.filename} exists, so nothing was written. Choose another name.") from None
        raise
