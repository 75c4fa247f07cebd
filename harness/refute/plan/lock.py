"""The lock file: what a plan's text leaves open, as it stood at sealing. The seal covers it like any other file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import TypeAdapter, model_validator

from refute.base import project
from refute.base.reach import Reach
from refute.base.records import Record, Sha256
from refute.plan.base import ProjectPath
from refute.plan.schema import Plan

# The hash of each file: of a model under its section, and of existing images under IMAGES.
Inputs = dict[str, dict[str, Sha256]]
IMAGES = "images"
_PROJECT_PATHS = TypeAdapter(list[ProjectPath])


class Lock(Record):
    format: Literal[1] = 1
    # For each file of the plan's code that takes anything from the project.
    code: dict[ProjectPath, Reach] = {}
    inputs: Inputs = {}

    @property
    def reads(self) -> dict[str, str]:
        return {name: digest for reach in self.code.values() for name, digest in reach.reads.items()}

    @property
    def modules(self) -> list[str]:
        return [name for reach in self.code.values() for name in reach.modules.values()]

    @model_validator(mode="after")
    def _stays_in_the_project(self) -> Self:
        _PROJECT_PATHS.validate_python([*self.modules, *self.reads])
        return self


def lock_name(study: str) -> str:
    return project.plan_path(Path(), study).with_suffix(".lock.json").as_posix()


def with_locked_files(plan: Plan, inputs: Mapping[str, dict[str, str]]) -> Plan:
    """A class of the user's own has only the files that its section pins, so the locked ones join those."""
    update: dict[str, Any] = {"scorers": dict(plan.scorers)}
    for section, source in plan.sources.items():
        if source.code and inputs.get(section):
            field, _, scorer = section.partition(".")
            pinned = source.model_copy(update={"sha256": source.sha256 | inputs[section]})
            (update[field] if scorer else update)[scorer or field] = pinned
    return plan.model_copy(update=update)
