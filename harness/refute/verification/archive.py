"""Open a run folder, or the archive of a run or a claim that an outsider was handed."""

import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from refute.base import limits
from refute.base.errors import ReceiptError
from refute.base.records import Record, Sha256
from refute.plan.base import Name
from refute.receipts.runs import is_run_folder
from refute.receipts.schema import RECEIPT
from refute.receipts.store import Store
from refute.transparency.log import log_folder
from refute.verification.locating import Runs, StudyRuns, first_log
from refute.verification.run import own_receipt
from refute.verification.summary import printable

INDEX, RUN, RUNS, HISTORY, LOG, IMAGES = "evidence.json", "run", "runs", "history", "log", "images"
MOST_MEMBERS = limits.IMAGES + 100_000
# An archive may expand by this much. Images are compressed already, so they add nothing to that.
MOST_GROWTH = 1024 * limits.MIB
# No part climbs, names a drive or a stream, or is a Windows device.
PART = r"(?!\.\.?(?:/|$))(?!(?i:con|prn|aux|nul|com\d|lpt\d)(?:[./]|$))[^/\\:\x00-\x1f]*[^/\\:\x00-\x1f ]"
MEMBER = re.compile(rf"{re.escape(INDEX)}|(?:{RUN}|{RUNS}|{HISTORY}|{LOG}|{IMAGES})(?:/{PART})+")


class Index(Record):
    # 1 holds one run, and 2 a claim.
    format: Literal[1, 2] = 1
    claim: Name | None = None
    # Each study's plan, as it was sealed when the archive was made. None if its seal was gone.
    studies: dict[Name, Sha256 | None] = {}


def is_evidence(path: Path) -> bool:
    """Whether `open_runs` is for this path, which might also be a claim's name or a plan."""
    return (path.is_file() and path.suffix != ".toml") or (path / INDEX).exists() or is_run_folder(path)


@contextmanager
def open_runs(path: Path, log: Path | None = None) -> Iterator[Runs]:
    """From a run folder, its receipt.json, an archive, or an archive that has been unpacked."""
    if not path.exists():
        raise ReceiptError(f"{path}: no such run folder, receipt or archive")
    try:
        if path.is_dir() or path.name == RECEIPT:
            yield _in_folder((path if path.is_dir() else path.parent).resolve(), log)
        else:
            with tempfile.TemporaryDirectory(prefix="refute-evidence-") as folder:
                _unpack(path, Path(folder))
                yield _in_folder(Path(folder).resolve(), log)
    except ReceiptError as error:
        # It may quote a stranger's file.
        raise ReceiptError(printable(str(error))) from None


def _in_folder(folder: Path, log: Path | None) -> Runs:
    if (folder / INDEX).exists() and not (folder / RECEIPT).exists():
        index, log = Index.read(folder / INDEX, ReceiptError), log or first_log([folder / LOG])
        if index.claim:
            names = dict.fromkeys([*index.studies, *sorted(one.name for one in (folder / RUNS).glob("*/"))])
            studies = [_packed(folder, index, name) for name in names]
            return Runs(studies, Store(folder), log, index.claim)
        run, store = folder / RUN, Store(folder)
    else:
        run, store = folder, Store.of(folder.parent.parent.parent)
        log = log or first_log(map(log_folder, (*folder.parents, Path.cwd(), *Path.cwd().parents)))
    if not (run / RECEIPT).exists():
        raise ReceiptError(f"{run} has no {RECEIPT}. Give a claim's name, or a folder artifacts/CLAIM/STUDY/RUN.")
    return Runs([StudyRuns(own_receipt(run).study, run)], store, log)


def _packed(folder: Path, index: Index, name: str) -> StudyRuns:
    run, history = folder / RUNS / name, sorted((folder / HISTORY / name).glob("*/"))
    return StudyRuns(f"{index.claim}/{name}", run if run.is_dir() else None, history, index.studies.get(name))


def _unpack(path: Path, folder: Path) -> None:
    """Every member becomes a plain file, whatever it says it is, and none is read past its declared size."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            _check_members(path, members)
            for member in members:
                (folder / member.filename).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, (folder / member.filename).open("xb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as cause:
        raise ReceiptError(f"{path} cannot be unpacked as an evidence archive: {cause}") from None


def _check_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MOST_MEMBERS:
        raise ReceiptError(f"{path}: {len(members):,} files is over the limit of {MOST_MEMBERS:,}")
    if sum(member.file_size for member in members) > path.stat().st_size + MOST_GROWTH:
        raise ReceiptError(f"{path} would expand by more than the limit of {MOST_GROWTH // limits.MIB:,} MiB")
    for member in members:
        if not MEMBER.fullmatch(member.filename):
            raise ReceiptError(f"{path}: {member.filename!r} has no place in an evidence archive")
        # The other methods unpack a whole block at once, however large it is.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ReceiptError(f"{path}: {member.filename!r} is neither stored nor deflated")
    if not any(member.filename == INDEX for member in members):
        raise ReceiptError(f"{path} has no {INDEX}. Make the archive with `refute export`.")
