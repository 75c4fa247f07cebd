"""Keep a plan's code from reading files of the project that its seal does not cover.

This catches accidents. It is no sandbox: native code and other processes open files unseen.
"""

import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from refute.base.errors import SealError
from refute.base.reach import is_own

# Of the modules that run a plan's code.
PACKAGE_PREFIX = "refute_plan_code_"


@dataclass(frozen=True)
class _Bounds:
    root: Path
    folders: list[Path]
    allowed: set[Path]

    def require(self, path: Path) -> None:
        # Links are followed last: in the hub's cache, each leads out of the model's folder.
        path = path.parent.resolve() / path.name
        watched = next((folder for folder in self.folders if is_own(path, folder)), None)
        if not watched or not path.is_file() or path.resolve() in self.allowed:
            return
        if path.suffix == ".pyc":
            raise PermissionError("bytecode is not sealed, so the importer must turn to the source")
        raise SealError(
            f"the plan's code reads {path.relative_to(watched).as_posix()}, which the seal does not cover. Spell out "
            "its name in the code, or list it in the section's sha256. A sealed plan needs an amendment for that."
        )


# An audit hook lasts as long as the process, and is called on every thread.
_active: list[_Bounds] = []


def root() -> Path:
    """The project whose code is running."""
    return _active[-1].root if _active else Path.cwd()


@contextmanager
def confined(project: Path, folders: Iterable[Path], allowed: Iterable[Path]) -> Iterator[None]:
    """Within `folders`, a plan's code can read only the `allowed` files, and those that it has just written."""
    _active.append(_Bounds(project, [one.resolve() for one in folders], {one.resolve() for one in allowed}))
    if _active[-1].folders:
        _install_hook()
    try:
        yield
    finally:
        _active.pop()


def checked(module: ModuleType) -> ModuleType:
    """A module that something else has imported already is not opened again."""
    if _active and (file := getattr(module, "__file__", None)):
        _active[-1].require(Path(file))
    return module


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _active or isinstance(arguments[0], int) or not _is_for_plan_code():
        return
    path, flags = Path(os.fsdecode(arguments[0])), arguments[2]
    if flags & (os.O_TRUNC | os.O_EXCL):
        _active[-1].allowed.add(path.resolve())
    elif not flags & os.O_WRONLY:
        _active[-1].require(path)


def _is_for_plan_code() -> bool:
    frame = inspect.currentframe()
    # Warnings and tracebacks quote the source of every caller, through linecache.
    while frame and (name := str(frame.f_globals.get("__name__"))) != "linecache":
        if name.startswith(PACKAGE_PREFIX):
            return True
        frame = frame.f_back
    return False
