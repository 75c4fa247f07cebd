"""Put pages on disk so that no file is lost, and no old page passes for the newest."""

import os
import re
from pathlib import Path

from refute.base.files import numbered, sha256, write_atomically, write_without_loss

# A page's last line: a hash of the runs that it shows, and one of the page itself.
STAMP = re.compile(rb"<!-- refute runs=([0-9a-f]{64}) page=([0-9a-f]{64}) -->")
# All that marks a page of release 0.1.0.
UNSTAMPED = b"<footer>Made by refute 0.1.0 from run folders."


def find(path: Path) -> Path | None:
    """Our page of this name, which has a number if the name was taken by a file of the user's."""
    names = [path, *sorted(path.parent.glob(f"{path.stem}-[0-9]{path.suffix}"))]
    return next((name for name in names if name.is_file() and _is_ours(name.read_bytes())), None)


def name_of(path: Path) -> str:
    """The name that our page has, or will get."""
    return (find(path) or _free(path)).name


def shows(page: Path, runs: str | None) -> bool:
    stamp = STAMP.search(page.read_bytes())
    return bool(stamp and stamp[1].decode() == runs)


def save(path: Path, markup: str, runs: str) -> Path:
    page = markup.encode()
    page += f"\n<!-- refute runs={runs} page={_digest(page)} -->\n".encode()
    if not (own := find(path)):
        return write_without_loss(path, page)
    old = own.read_bytes()
    if (stamp := STAMP.search(old)) and stamp[2].decode() != _digest(old):
        # Someone has edited it.
        write_without_loss(_outdated(own), old)
    write_atomically(own, page)
    return own


def retire(path: Path, runs: str | None) -> None:
    """Rename our page unless it shows exactly these runs. Unlike a write, that works on a full disk."""
    if (own := find(path)) and not shows(own, runs):
        own.rename(_free(_outdated(own)))


def _free(path: Path) -> Path:
    return next(name for name in numbered(path) if not os.path.lexists(name))


def _outdated(page: Path) -> Path:
    return page.with_stem(f"{page.stem}-outdated")


def _is_ours(page: bytes) -> bool:
    return bool(STAMP.search(page)) or UNSTAMPED in page


def _digest(page: bytes) -> str:
    """Git and editors change white space unasked, so it does not count."""
    return sha256(b"".join(STAMP.sub(b"", page).split()))
