"""Read a delimited table as people and spreadsheets save it, and write one that spreadsheets cannot run."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from refute.base.errors import TableError
from refute.base.files import decode

DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 50
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
EMPTY_SPELLINGS = {"", "na", "n/a", "null", "none"}


def fold(text: str) -> str:
    """Text with case, spacing and the encoding of accents ignored."""
    return unicodedata.normalize("NFC", " ".join(text.split()).casefold())


def one_line(text: str) -> str:
    return " ".join(text.splitlines())


def as_spreadsheet_text(text: str) -> str:
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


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
        spelling = cell.replace("\N{MINUS SIGN}", "-")
        try:
            return float(spelling.replace(",", ".") if self.decimal_comma else spelling)
        except ValueError:
            raise self.error(f"{column} is {cell!r}, which is not a plain number such as -1.25") from None


def read_rows(data: bytes, path: Path, required: Sequence[str]) -> Iterator[Row]:
    """The rows under the first line that names every required column. Column names are folded."""
    text = io.StringIO(decode(data, path, TableError), newline=None)
    try:
        header_line, delimiter, header = _find_header(text, path, required)
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            values = [cell.strip() for cell in cells]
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
        raise TableError(f"{path}: {cause}") from None


def _find_header(text: io.StringIO, path: Path, required: Sequence[str]) -> tuple[int, str, list[str]]:
    fewest_missing = list(required)
    for number, line in enumerate(islice(text, HEADER_SEARCH_LINES), start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [fold(cell).replace(" ", "_") for cell in cells]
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
