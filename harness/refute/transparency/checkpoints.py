"""Checkpoints: a log's name, size and root, as a C2SP signed note."""

import base64
import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from refute.base.errors import SigningError

DASH = "\N{EM DASH}"
BASE64 = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
BODY = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,18})\n([A-Za-z0-9+/]{43}=)\n(?:[^\n]+\n)*")
SIGNATURE_LINE = re.compile(rf"{DASH} (\S+) ({BASE64})")
KEY_ID_BYTES = 4
MOST_CHARACTERS = 100_000


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Signature(NamedTuple):
    name: str
    key_id: bytes
    value: bytes

    def __str__(self) -> str:
        return f"{DASH} {self.name} {encode(self.key_id + self.value)}\n"


@dataclass(frozen=True)
class Checkpoint:
    """What a note says. Reading it checks no signature."""

    text: str
    # The part that is signed.
    body: bytes
    origin: str
    size: int
    root: bytes
    signatures: tuple[Signature, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        head, _, tail = text.partition("\n\n")
        body = BODY.fullmatch(f"{head}\n") if len(text) <= MOST_CHARACTERS else None
        if not body or not tail.endswith("\n"):
            raise SigningError("the checkpoint does not give an origin, a size, a root and a signature")
        signatures = []
        for line in tail[:-1].split("\n"):
            if not (match := SIGNATURE_LINE.fullmatch(line)):
                raise SigningError("the checkpoint has a malformed signature line")
            data = base64.b64decode(match[2])
            signatures.append(Signature(match[1], data[:KEY_ID_BYTES], data[KEY_ID_BYTES:]))
        return cls(text, body[0].encode(), body[1], int(body[2]), base64.b64decode(body[3]), (*signatures,))

    def signatures_by(self, name: str, key_id: bytes) -> list[bytes]:
        wanted = (name, key_id[:KEY_ID_BYTES])
        return [signature.value for signature in self.signatures if signature[:2] == wanted]


def checkpoint_body(origin: str, size: int, root: bytes) -> str:
    return f"{origin}\n{size}\n{encode(root)}\n"
