"""Read answers from the file that the page saved, or from a message that its text was pasted into."""

import json
import quopri
import re
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from refute.base import limits
from refute.base.errors import TableError
from refute.base.files import decode, read_bytes
from refute.rating.formats import Answers

START = re.compile(r'\{\s*"format"')
# A line break, with the marks that quote the next line in a reply.
LINE_BREAK = re.compile(r"[\r\n]+(?:[ \t]*>)*[ \t]*")
TYPOGRAPHY = str.maketrans("\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}\N{NO-BREAK SPACE}", '"" ')
RESEND = "Ask the rater to send the saved file as an attachment, or all of the text again."


def read_answers(path: Path) -> Answers:
    text = decode(read_bytes(path, limits.RECEIPT_BYTES, TableError), path, TableError)
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return Answers.read(path, TableError)
    if re.search(r"=\r?\n", text):
        text = quopri.decodestring(text.encode()).decode(errors="replace")
    # A wrap may leave a space at the line's end, even in the middle of a word.
    text = LINE_BREAK.sub("", "\n".join(line.rstrip() for line in text.splitlines()))
    found = _objects(text) or _objects(text.translate(TYPOGRAPHY))
    if not found:
        raise TableError(f"{path} holds no complete answers: the text is cut short, or is something else. {RESEND}")
    if len(found) > 1:
        raise TableError(f"{path} holds {len(found)} different sets of answers. Put each in a file of its own.")
    try:
        return Answers.model_validate_json(found.pop())
    except ValidationError as cause:
        field = ".".join(map(str, cause.errors()[0]["loc"]))
        raise TableError(f"{path}: the pasted answers were altered on their way, at {field}. {RESEND}") from None


def _objects(text: str) -> set[str]:
    """Each distinct JSON object that starts as answers do. A greeting or a signature may surround them."""
    found = set()
    for start in START.finditer(text):
        with suppress(ValueError, RecursionError):
            found.add(json.dumps(json.JSONDecoder().raw_decode(text, start.start())[0]))
    return found
