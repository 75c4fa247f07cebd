"""Find the prompts in a list with one to a line, among what people type around them."""

import re
from collections.abc import Collection, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

from refute.base.errors import TableError
from refute.base.tabular import fold

COMMENT = re.compile(r"(#+|//)(\s|$)")
MARKER = re.compile(r"(\(?\d+[.)]|\[\d+\]|[-*+\u2013\u2014\u2022\u25e6\u00b7])\s+|\d+(\t|[.)](?=[^\W\d]))\s*")
QUOTED = re.compile(r"""(?:"([^"]*)"|'([^']*)'|\u201c([^\u201d]*)\u201d|\u2018([^\u2018]*)\u2019),?""")
PUNCTUATION = re.compile(r"[ -/:-@\[-`{-~]+")
NUMBER_CELL = re.compile(r"^\W?\d+\s*[,;|:-]|[,;|]\s*[\d.]+\W?$")
TITLE = re.compile(r"\bprompts\b|\bprompt list\b|^(sum|total)\W*\d*$", re.IGNORECASE)
MOST_TITLE_LINES = 3
AS_JSON = "Remove it, or give the prompts as a JSON list, where every text is taken as it is."


class Line(NamedTuple):
    number: int
    text: str


def listed_prompts(lines: list[Line], path: Path, headers: Collection[str], *, passages: bool) -> list[str]:
    """`passages` are a language model's prompts, in which quotes and # may well be meant."""
    lines = [Line(number, text.strip()) for number, text in lines if text.strip()]
    start = _after_header(lines, headers)
    lines = lines[start:]
    if not passages:
        lines = [line for line in lines if not COMMENT.match(line.text)]
    lines = _unquoted(_unmarked(lines), passages=passages)
    doubts = _doubts_of_lines(lines, headers, passages=passages)
    if len(lines) > 2:
        doubts = chain(doubts, _doubts_of_layout(lines, passages=passages, headed=start > 0))
    if doubt := next(doubts, None):
        (number, text), kind = doubt
        raise TableError(f"{path}, line {number}: {text[:60]!r} {kind}. {AS_JSON}")
    return [line.text for line in lines]


def _after_header(lines: list[Line], headers: Collection[str]) -> int:
    """Only the word "prompt" is so surely a header that what stands above it is a title."""
    names = [fold(line.text).strip('":') for line in lines[: MOST_TITLE_LINES + 1]]
    return max((at + 1 for at, name in enumerate(names) if name in (("prompt",) if at else headers)), default=0)


def _unmarked(lines: list[Line]) -> list[Line]:
    """Without the numbers or bullets, if every line has one."""
    if not all(MARKER.match(line.text) for line in lines):
        return lines
    return [Line(number, MARKER.sub("", text, count=1)) for number, text in lines]


def _unquoted(lines: list[Line], *, passages: bool) -> list[Line]:
    if passages and not all(QUOTED.fullmatch(line.text) for line in lines):
        return lines
    return [Line(number, "".join(m.groups("")) if (m := QUOTED.fullmatch(text)) else text) for number, text in lines]


def _doubts_of_lines(lines: list[Line], headers: Collection[str], *, passages: bool) -> Iterator[tuple[Line, str]]:
    """Lines that may be no prompt, or more than one."""
    for line in lines:
        text = line.text
        if text.startswith(("#", "//")) or re.search(r"\s(#|//)\s", text):
            yield line, "may be a comment, or hold one"
        if PUNCTUATION.fullmatch(text) or fold(text).strip(":") in headers:
            yield line, "looks like a header or a ruled line"
        if MARKER.match(text):
            yield line, "has a number or a bullet, and other lines have none"
        if "\t" in text:
            yield line, "has several cells, and no header names a prompt column"
        if text.startswith('"') and (text.rstrip(",").endswith('"') or text.count('"') == 1):
            yield line, "has quotes that may or may not belong to the prompt"
        if passages and "\\n" in text:
            yield line, "has a \\n that may stand for a line break"


def _doubts_of_layout(lines: list[Line], *, passages: bool, headed: bool) -> Iterator[tuple[Line, str]]:
    """What shows only beside the other lines."""
    if all(NUMBER_CELL.search(line.text) for line in lines[1:]):
        yield lines[1], "looks like a table's row, and no header names a prompt column"
    if all(line.text.startswith((f"{at} ", f"{at - 1} ")) for at, line in enumerate(lines, start=1)):
        yield lines[0], "starts with a number that may or may not belong to the prompt"
    with_colon = [line for line in lines if line.text.endswith(":")]
    if 0 < len(with_colon) < len(lines) / 2 and (not passages or with_colon[0] == lines[0]):
        yield with_colon[0], "looks like a heading"
    if not headed and " " not in lines[0].text and sum(" " in line.text for line in lines) > 0.75 * len(lines):
        yield lines[0], "looks like a header"
    # A quoted cell of several lines leaves a gap in the numbers.
    blocks = [lines] if any("\n" in line.text for line in lines) else _blocks(lines)
    for end in [-1] if headed else [0, -1]:
        if len(blocks[end]) <= MOST_TITLE_LINES and max(map(len, blocks)) > 2 * len(blocks[end]):
            yield blocks[end][0], "stands apart, as a title or a footnote does"
        if TITLE.search(lines[end].text):
            yield lines[end], "looks like a title or a footnote"
    if passages and len(blocks) > 2 and all(len(block) > 1 for block in blocks):
        yield lines[0], "may begin a prompt of several lines"


def _blocks(lines: list[Line]) -> list[list[Line]]:
    """Runs of lines with no gap between them."""
    runs = groupby(enumerate(lines), key=lambda item: item[1].number - item[0])
    return [[line for _, line in run] for _, run in runs]
