"""Hashing, bounded reads and all-or-nothing writes."""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path, PurePath

from refute.base import limits
from refute.base.errors import RefuteError

# Git may rewrite the line ends of these on checkout, so they are hashed with LF.
TEXT_SUFFIXES = {".toml", ".json", ".csv", ".tsv", ".txt", ".py"}
GITIGNORE, IGNORE_ALL = ".gitignore", b"# Made by refute: this folder is not for committing.\n*\n"
SECONDS_BETWEEN_RENAMES = (0.01, 0.05, 0.25, 1)


def now() -> datetime:
    return datetime.now(UTC)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def canonical(name: str | PurePath, data: bytes) -> bytes:
    if PurePath(name).suffix.lower() not in TEXT_SUFFIXES or b"\r" not in data:
        return data
    *lines, last = data.split(b"\n")
    return b"\n".join([*(line.rstrip(b"\r") for line in lines), last])


def content_digest(name: str | PurePath, data: bytes) -> str:
    """The hash under which a file is sealed or listed in a receipt."""
    return sha256(canonical(name, data))


def json_digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode())


def checksum_listing(digests: Mapping[str, str]) -> bytes:
    """The format that `sha256sum -c` reads."""
    return "".join(f"{digests[name]}  {name}\n" for name in sorted(digests)).encode()


def size_text(size: int) -> str:
    """In the largest unit of which there is at least one."""
    for unit, scale in [("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)]:
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:,} B"


def read_bytes(path: Path, limit: int, error: type[RefuteError]) -> bytes:
    if not path.is_file():
        raise error(f"{path}: no such file")
    size = path.stat().st_size
    if size > limit:
        raise error(f"{path}: the file is over the limit of {limit // limits.MIB} MiB, by {size_text(size - limit)}")
    return path.read_bytes()


def decode(data: bytes, path: Path, error: type[RefuteError]) -> str:
    if b"\0" in data:
        raise error(f"{path} has zero bytes, as UTF-16 and binary files do. Save the file as UTF-8.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as cause:
        raise error(f"{path}: byte {cause.start} is not UTF-8 text. Save the file as UTF-8.") from None


@contextmanager
def partial_beside(target: Path) -> Iterator[Path]:
    """A hidden name under which to build a file or folder. What is not renamed away is removed."""
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
    finally:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        elif partial.exists():
            partial.unlink()


def write_atomically(path: Path, data: bytes, *, mode: int | None = None) -> None:
    """Readers see the old file or the whole new one, whatever happens to this process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with partial_beside(path) as partial:
        # Only where needed: ext4 starts to flush a file that existed when it was opened, which doubles the time.
        if mode is not None:
            partial.touch(mode)
        partial.write_bytes(data)
        _replace(partial, path)


def _replace(partial: Path, path: Path) -> None:
    """Windows refuses while a reader or a virus scanner has either file open."""
    for seconds in SECONDS_BETWEEN_RENAMES:
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(seconds)
    partial.replace(path)


def numbered(path: Path) -> Iterator[Path]:
    """name.txt, name-2.txt, name-3.txt and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def write_without_loss(path: Path, data: bytes, *, replaceable: Callable[[bytes], bool] = lambda _: False) -> Path:
    """Write to the first `numbered` name at which nothing would be lost, and return that name.

    Such a name is free, or holds the same bytes, or holds bytes that `replaceable` knows as our own and unneeded.
    """

    def is_safe(name: Path) -> bool:
        if not name.is_file():
            return not os.path.lexists(name)
        return (old := name.read_bytes()) == data or replaceable(old)

    target = next(filter(is_safe, numbered(path)))
    write_atomically(target, data)
    return target


def ignore_in_git(folder: Path) -> None:
    """Make a folder of refute's own, with a .gitignore that covers all of it."""
    if not (folder / GITIGNORE).exists():
        write_atomically(folder / GITIGNORE, IGNORE_ALL)
