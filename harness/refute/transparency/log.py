"""The project's append-only log. It holds only hashes, so all of it can be handed to an outsider."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, JsonValue

from refute.base import limits
from refute.base.errors import SigningError
from refute.base.files import canonical, decode, json_digest, read_bytes
from refute.base.records import Record, Sha256
from refute.transparency import merkle
from refute.transparency.checkpoints import Checkpoint

LOG_FILE = "log.json"


def log_folder(root: Path) -> Path:
    return root / "prereg" / "_log"


def canonical_json(value: object) -> bytes:
    """RFC 8785, for values made of ASCII text and small whole numbers."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


@contextmanager
def naming(file: Path | str) -> Iterator[None]:
    """Say which file a check was about."""
    try:
        yield
    except SigningError as error:
        raise SigningError(f"{file}: {error}") from None


class Entry(Record):
    # A submission is logged before Rekor is asked, so that an anchor which is thrown away leaves a trace.
    kind: Literal["plan", "deviation", "receipt", "submission", "anchor"]
    # Of the seal, deviation, receipt or bundle.
    sha256: Sha256 | None = None
    # The hash of the plan that a seal, deviation or receipt belongs to.
    plan: Sha256 | None = None
    # How many entries an anchor covers.
    size: int = Field(default=0, ge=0, lt=2**53)

    @property
    def leaf(self) -> bytes:
        return canonical_json(self.model_dump())


class Log(Record):
    """Entries and checkpoint share one file, so that they change together or not at all."""

    format: Literal[1] = 1
    entries: list[Entry]
    checkpoint: str

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Checks the entries against the checkpoint, but not who signed that."""
        log = cls.read(folder / LOG_FILE, SigningError)
        with naming(folder / LOG_FILE):
            if (log.head.size, log.head.root) != (log.tree.size, log.tree.root):
                raise SigningError("its entries do not match its checkpoint")
        return log

    @cached_property
    def head(self) -> Checkpoint:
        return Checkpoint.parse(self.checkpoint)

    @cached_property
    def tree(self) -> merkle.Tree:
        return merkle.Tree(entry.leaf for entry in self.entries)

    def extends(self, earlier: Checkpoint) -> bool:
        proof = self.tree.consistency_proof(earlier.size)
        return earlier.origin == self.head.origin and merkle.is_consistent(
            earlier.size, earlier.root, self.head.size, self.head.root, proof
        )

    def positions(self, kind: str, plan: str | None = None) -> list[int]:
        return [at for at, entry in enumerate(self.entries) if (entry.kind, entry.plan) == (kind, plan)]

    @property
    def anchors(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind == "anchor"]

    def first_anchor(self, position: int) -> Entry | None:
        """The earliest that covers an entry."""
        return next((anchor for anchor in self.anchors if anchor.size > position), None)


def anchor_paths(folder: Path, size: int) -> tuple[Path, Path]:
    """The checkpoint that was anchored, and its Sigstore bundle."""
    return folder / "anchors" / f"{size}.checkpoint.txt", folder / "anchors" / f"{size}.sigstore.json"


def read_checkpoint(path: Path) -> Checkpoint:
    text = decode(canonical("checkpoint.txt", read_bytes(path, limits.PLAN_BYTES, SigningError)), path, SigningError)
    with naming(path):
        return Checkpoint.parse(text)


def read_anchor(folder: Path, log: Log, anchor: Entry) -> tuple[Checkpoint, JsonValue]:
    """The files of an anchor, if they are the ones that the log lists."""
    checkpoint_path, bundle_path = anchor_paths(folder, anchor.size)
    checkpoint = read_checkpoint(checkpoint_path)
    if checkpoint.size != anchor.size or not log.extends(checkpoint):
        raise SigningError(f"{checkpoint_path} is not an earlier state of {LOG_FILE}")
    try:
        bundle = json.loads(read_bytes(bundle_path, limits.PLAN_BYTES, SigningError))
        if json_digest(bundle) == anchor.sha256:
            return checkpoint, bundle
    except (ValueError, RecursionError):
        pass
    raise SigningError(f"{bundle_path} is not the bundle that {LOG_FILE} lists")


def read_earlier(path: Path) -> Checkpoint:
    """A checkpoint that a verifier kept, by itself or in its log."""
    return Log.read(path, SigningError).head if path.suffix == ".json" else read_checkpoint(path)
