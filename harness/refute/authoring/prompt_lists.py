"""Read the prompts that a user gives in a file."""

from collections.abc import Sequence
from pathlib import Path

from refute.base import limits
from refute.base.errors import PlanError, TableError
from refute.base.files import decode, read_bytes
from refute.base.tabular import read_rows

ANSWERS = ("positive", "negative")


def read_prompts(path: Path) -> list[str]:
    lines = decode(read_bytes(path, limits.PLAN_BYTES, PlanError), path, PlanError).splitlines()
    return [" ".join(line.split()) for line in lines if line.strip()]


def read_columns(path: Path, columns: Sequence[str]) -> list[dict[str, str]]:
    rows = read_rows(read_bytes(path, limits.PLAN_BYTES, PlanError), path, columns)
    return [{column: row.cells[column] for column in columns} for row in rows]


def read_answered(path: Path) -> list[dict[str, str]] | None:
    """Each `prompt` with its `positive` and `negative` answer, or None if the file has no such columns."""
    try:
        read_columns(path, ANSWERS)
    except TableError as error:
        if "no column named" in str(error):
            return None
        raise
    return read_columns(path, ("prompt", *ANSWERS))
