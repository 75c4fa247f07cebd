"""Read a delimited table as people and spreadsheets save it, and write one that spreadsheets cannot run."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from refute.base.errors import TableError
from refute.base.files import decode

DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 50
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
EMPTY_SPELLINGS = {"", "na", "n/a", "null", "none"}
# From here on, a spreadsheet saves a number as it shows it: 1.23457E+11.
SPREADSHEET_EXACT = 1e11


def fold(text: str) -> str:
    """Text with case, spacing and the encoding of accents ignored."""
    return unicodedata.normalize("NFC", " ".join(text.split()).casefold())


def column_name(text: str) -> str:
    return fold(text).replace(" ", "_")


def one_line(text: str) -> str:
    return " ".join(text.splitlines())


def as_spreadsheet_text(text: str) -> str:
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def from_spreadsheet_text(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if as_spreadsheet_text(cell[1:]) == cell else cell


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]
    decimal_comma: bool

    def error(self, problem: str) -> TableError:
        return TableError(f"{self.path}, line {self.line}: {problem}")

    def number(self, column: str) -> float | None:
        """The cell's value, or None if it is empty."""
        cell = self.cells.get(column, "")
        if cell.lower() in EMPTY_SPELLINGS:
            return None
        try:
            return float(self._spelling(column))
        except ValueError:
            raise self.error(f"{column} is {cell!r}, which is not a plain number such as -1.25") from None

    def seed(self) -> int:
        """Exactly: a float holds only 53 of its 64 bits."""
        cell, rough = self.cells["seed"], self.number("seed")
        if rough is None or not (rough.is_integer() and 0 <= rough <= 2**64):
            raise self.error(f"the seed {cell!r} is not a whole number from 0 to 2^64 - 1")
        if rough >= SPREADSHEET_EXACT and "e" in cell.lower():
            raise self.error(f"the seed {cell!r} has been rounded, as spreadsheets do. Write it in full, as text.")
        return int(Decimal(self._spelling("seed")))

    def _spelling(self, column: str) -> str:
        spelling = self.cells[column].replace("\N{MINUS SIGN}", "-")
        return spelling.replace(",", ".") if self.decimal_comma else spelling


def read_rows(data: bytes, path: Path, required: Sequence[str], *, prose: bool = False) -> Iterator[Row]:
    """The rows under the first line that names every required column. Column names are folded.

    With `prose`, cells keep the line breaks at their ends, and a quote out of place is refused instead of dropped.
    """
    text = io.StringIO(decode(data, path, TableError), newline=None)
    header_line, delimiter, header = _find_header(text, path, required)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=prose)
    try:
        for cells in reader:
            values = [cell.strip(" \t" if prose else None) for cell in cells]
            if not any(values):
                continue
            line = header_line + reader.line_num
            row = Row(path, line, dict(zip(header, values, strict=False)), decimal_comma=delimiter != ",")
            if any(values[len(header) :]):
                raise row.error(f"{len(values)} cells under {len(header)} columns. Is a separator unquoted?")
            # A row that stops short may have been cut, and its missing area would read as "no detection".
            if absent := [column for column in required if column not in row.cells]:
                raise row.error(f"the row ends before its {absent[0]} cell")
            yield row
    except csv.Error as cause:
        raise TableError(f"{path}, line {header_line + reader.line_num}: {cause}. Is a quote out of place?") from None


def possible_headers(text: io.StringIO, path: Path) -> Iterator[tuple[int, str, list[str]]]:
    """Each early line's number, with each delimiter and the column names that it would give."""
    for number, line in enumerate(islice(text, HEADER_SEARCH_LINES), start=1):
        for delimiter in DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error as cause:
                raise TableError(f"{path}, line {number}: {cause}") from None
            yield number, delimiter, [column_name(cell) for cell in cells]


def _find_header(text: io.StringIO, path: Path, required: Sequence[str]) -> tuple[int, str, list[str]]:
    fewest_missing = list(required)
    for number, delimiter, header in possible_headers(text, path):
        missing = [column for column in required if column not in header]
        if not missing:
            if repeated := [column for column, count in Counter(header).items() if column and count > 1]:
                raise TableError(f"{path}, line {number}: the column {repeated[0]} appears twice")
            return number, delimiter, header
        fewest_missing = min(fewest_missing, missing, key=len)
    raise TableError(
        f"{path}: no column named {', '.join(fewest_missing)}. The header must name {', '.join(required)}."
    )


def write_rows(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow([as_spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row])
    return text.getvalue().encode()
