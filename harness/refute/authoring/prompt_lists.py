"""Read the prompts that a user gives in a file: a list, a table, JSON or JSON Lines."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from refute.authoring.prompt_json import json_records
from refute.authoring.prompt_lines import AS_JSON, COMMENT, PUNCTUATION, Line, listed_prompts
from refute.base import limits
from refute.base.errors import TableError
from refute.base.files import decode, read_bytes
from refute.base.tabular import DELIMITERS, column_name, from_spreadsheet_text, possible_headers, read_rows

ANSWERS = ("positive", "negative")
# "prompts" is last, as it is also a common title.
PROMPT_COLUMNS = ("prompt", "text", "caption", "sentence", "question", "captions", "prompts")
JSON_SUFFIXES, TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
OTHER_FORMATS = re.compile(r"\.(docx?|html?|ini|od[st]|parquet|pdf|py|rtf|toml|xlsx?|xml|ya?ml)")
JSON_START = re.compile(r'\s*(\{\s*"|\[\s*["{])')

# Where it is in the file, and its cells by column.
Record = tuple[str, dict[str, Any]]


def read_prompts(path: Path) -> list[str]:
    """For a generator of images, which takes one line."""
    return [" ".join(row["prompt"].split()) for row in _read(path, passages=False)]


def read_passages(path: Path) -> list[dict[str, str]]:
    """For a language model: each `prompt`, with its `positive` and `negative` answer if the file has them."""
    return _read(path, passages=True)


def read_contrast(path: Path) -> dict[str, list[str]]:
    """The `positive` and the `negative` prompts, of which there may be different numbers."""
    text = _text(path)
    records = _from_json(text, path, ANSWERS) if _is_json(text, path) else _rows(text, path, ANSWERS, passages=True)
    sides: dict[str, list[str]] = {name: [] for name in ANSWERS}
    for place, cells in records:
        if not (filled := [name for name in ANSWERS if cells.get(name) not in (None, "")]):
            raise TableError(f"{place}: there is neither a positive nor a negative prompt")
        for name in filled:
            sides[name].append(_cell(place, cells, name))
    return sides


def _read(path: Path, *, passages: bool) -> list[dict[str, str]]:
    text = _text(path)
    if _is_json(text, path):
        records = _from_json(text, path, (*PROMPT_COLUMNS, *ANSWERS))
    elif len(header := _header(text, path)) > 1:
        records = _rows(text, path, [name for name in PROMPT_COLUMNS if name in header][:1], passages=passages)
    else:
        prompts = listed_prompts(
            list(_lines(text, path, has_header=bool(header))), path, PROMPT_COLUMNS, passages=passages
        )
        if path.suffix.lower() in TABLE_SUFFIXES and not header and prompts and " " not in prompts[0]:
            raise TableError(f"{path}: {prompts[0]!r} may be a header. Make the first line: prompt")
        records = [(str(path), {"prompt": prompt}) for prompt in prompts]
    if not records:
        raise TableError(f"{path} holds no prompts")
    columns = {name for _, cells in records for name in cells}
    found = ["prompt"] if "prompt" in columns else [name for name in PROMPT_COLUMNS if name in columns]
    if len(found) != 1:
        raise TableError(
            f"{path}: it is unclear which of {', '.join(found or sorted(columns))} is the prompt. Name it so."
        )
    wanted = {"prompt": found[0]}
    if passages and columns & set(ANSWERS):
        wanted |= {name: name for name in ANSWERS}
    return [{key: _cell(place, cells, name) for key, name in wanted.items()} for place, cells in records]


def _text(path: Path) -> str:
    if OTHER_FORMATS.fullmatch(path.suffix.lower()):
        raise TableError(f"{path}: prompts are not read from {path.suffix} files. Save them as TXT, CSV or JSON.")
    text = decode(read_bytes(path, limits.PLAN_BYTES, TableError), path, TableError)
    # Files that were joined keep their byte-order marks, and text from a web page has no-break spaces.
    text = io.StringIO(text.replace("\ufeff", ""), newline=None).read()
    return text if _is_json(text, path) else text.replace("\N{NO-BREAK SPACE}", " ")


def _cell(place: str, cells: dict[str, Any], name: str) -> str:
    if not isinstance(cell := cells.get(name, ""), str):
        raise TableError(f"{place}: {name} is {cell!r:.60}, which is not one text")
    if not cell.strip():
        raise TableError(f"{place}: there is no {name}")
    return cell


def _is_json(text: str, path: Path) -> bool:
    return path.suffix.lower() in JSON_SUFFIXES or bool(JSON_START.match(text))


def _from_json(text: str, path: Path, names: Sequence[str]) -> list[Record]:
    return [(f"{path}, item {at}", cells) for at, cells in enumerate(json_records(text, path, names), start=1)]


def _header(text: str, path: Path) -> list[str]:
    """The names in a header that has a column of prompts, or nothing."""
    candidates = list(possible_headers(io.StringIO(text), path))
    if sure := [names for _, _, names in candidates if "prompt" in names]:
        return sure[0]
    # "a poster, text, bold" is a prompt, so the other names count only where a table begins.
    delimiters = DELIMITERS if path.suffix.lower() in TABLE_SUFFIXES else "\t"
    wide = [(line, names) for line, by, names in candidates if by in delimiters and sum(map(bool, names)) > 1]
    alone = [(line, names) for line, _, names in candidates if line == 1 and len(names) == 1]
    first = [(line, names) for line, names in wide if line == wide[0][0]]
    ranked = first + alone if alone and alone[0][1] == ["prompts"] else alone + first
    return next((names for _, names in ranked if set(names) & set(PROMPT_COLUMNS)), [])


def _rows(text: str, path: Path, required: Sequence[str], *, passages: bool) -> list[Record]:
    records: list[Record] = []
    for row in read_rows(text.encode(), path, required, prose=True):
        first, *others = row.cells.values()
        if all(column_name(row.cells[name]) == name for name in required):
            raise row.error("the header is repeated. Remove it.")
        if COMMENT.match(first) and "\n" not in first and not (passages and any(others)):
            raise row.error(f"{first[:60]!r} may be a comment. {AS_JSON}")
        if PUNCTUATION.fullmatch(prompt := row.cells[required[0]]) or column_name(prompt) in ("sum", "total"):
            raise row.error(f"{prompt!r} looks like a ruled line or a total. {AS_JSON}")
        cells = {name: from_spreadsheet_text(cell) for name, cell in row.cells.items()}
        records.append((f"{path}, line {row.line}", cells))
    return records


def _lines(text: str, path: Path, *, has_header: bool) -> Iterator[Line]:
    """In a table of one column, quotes may hold several lines together."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        yield from map(Line._make, enumerate(text.split("\n"), start=1))
        return
    # Under a header with one name, a comma separates nothing.
    delimiter = "\t" if has_header or path.suffix.lower() == ".tsv" else ","
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    try:
        for cells in reader:
            if len(filled := [cell for cell in cells if cell.strip()]) > 1 or (
                ";" in "".join(cells) and not has_header
            ):
                raise TableError(f"{path}, line {reader.line_num}: there are several cells, and no column named prompt")
            yield from (Line(reader.line_num, from_spreadsheet_text(cell)) for cell in filled)
    except csv.Error as cause:
        raise TableError(f"{path}, line {reader.line_num}: {cause}. Is a quote out of place?") from None
