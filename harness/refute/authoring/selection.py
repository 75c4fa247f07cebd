"""The studies that a command's arguments name."""

import re
from pathlib import Path

from refute.base import project
from refute.base.errors import PlanError


def named_studies(argument: str) -> list[tuple[Path, str]]:
    """With its project: the study `CLAIM/STUDY` or a plan's path, or every study of `CLAIM` or of its folder."""
    path = Path(argument).resolve()
    if path.is_dir() and path.parent.name in ("prereg", "claims"):
        root, claim = path.parents[1], path.name
    elif re.fullmatch(f"{project.NAME}/?", argument):
        root, claim = project.find_root(Path.cwd()), argument.rstrip("/")
    else:
        return [project.locate_study(argument)]
    folder = root / "prereg" / claim
    if not (plans := sorted(folder.glob("[!_.]*.toml"))):
        raise PlanError(f"there is no plan in {folder}. Start one with `refute new {claim}`.")
    return [(root, f"{claim}/{plan.stem}") for plan in plans]
