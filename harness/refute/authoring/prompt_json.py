"""Find the prompts in JSON or JSON Lines."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from refute.base.errors import TableError
from refute.base.tabular import column_name

SPACE = re.compile(r"\s*")


def json_records(text: str, path: Path, names: Sequence[str]) -> list[dict[str, Any]]:
    """An object for each item, with folded keys. A bare item gets the key "prompt".

    `names` are the keys that are wanted. An object that has lists under them is read as columns.
    """
    values = list(_values(text, path))
    if len(values) == 1 and isinstance(values[0], dict) and path.suffix.lower() != ".jsonl":
        values = _unwrapped(values[0], path, names)
    elif len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    return [value if isinstance(value, dict) else {"prompt": value} for value in values]


def _values(text: str, path: Path) -> Iterator[Any]:
    def folded(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys = [column_name(key) for key, _ in pairs]
        if len(set(keys)) < len(keys):
            raise TableError(f"{path}: an object has the key {max(keys, key=keys.count)} twice")
        return {key: value for key, (_, value) in zip(keys, pairs, strict=True)}

    decoder, at = json.JSONDecoder(object_pairs_hook=folded), 0
    while (space := SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as cause:
            raise TableError(f"{path}, line {cause.lineno}: this is not JSON. {cause.msg}.") from None
        except RecursionError:
            raise TableError(f"{path} is nested too deeply") from None
        yield value


def _unwrapped(document: dict[str, Any], path: Path, names: Sequence[str]) -> list[Any]:
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    columns = {key: value for key, value in lists.items() if key in names}
    if len(columns) > 1:
        rows = range(max(map(len, columns.values())))
        return [{key: cells[at] for key, cells in columns.items() if at < len(cells)} for at in rows]
    if len(found := columns or lists) == 1:
        return next(iter(found.values()))
    raise TableError(
        f"{path}: it is unclear which of {', '.join(list(document)[:5])} lists the prompts. Save one list."
    )
