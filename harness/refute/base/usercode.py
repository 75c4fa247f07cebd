"""Load a rule, scorer, detector or encoder that a plan names as `file.py:name`, with the modules that it imports."""

import builtins
import importlib
import sys
from collections.abc import Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from refute.base import confinement
from refute.base.errors import PlanError
from refute.base.files import json_digest, sha256
from refute.base.reach import Reach, module_name


def source_file(reference: str) -> str:
    return reference.rpartition(":")[0]


def reach_entry(file: str) -> str:
    """The name under which a file's `Reach` is kept among a plan's files, and so goes wherever they go."""
    return f"{file}:reach"


def files_of(reference: str, sealed_files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Those of a plan's files that this code depends on."""
    file = source_file(reference)
    names = [file, reach_entry(file), *_modules(file, sealed_files).values()]
    return {name: sealed_files[name] for name in names if name in sealed_files}


def _modules(file: str, sealed_files: Mapping[str, bytes]) -> dict[str, str]:
    return Reach.model_validate_json(sealed_files.get(reach_entry(file), b"{}")).modules


def load(reference: str, sealed_files: Mapping[str, bytes]) -> Any:
    """Run the sealed bytes themselves, so that neither a later edit nor stale bytecode can stand in."""
    file, _, name = reference.rpartition(":")
    files = files_of(reference, sealed_files)
    digest = json_digest([str(confinement.root()), {one: sha256(data) for one, data in files.items()}])
    package = confinement.PACKAGE_PREFIX + digest[:16]
    if package not in sys.modules:
        sys.meta_path.insert(0, _SealedPackage(package, file, files))
    try:
        module = importlib.import_module(f"{package}.{module_name(file)}")
    # A file that calls sys.exit(0) must not end the run as a PASS.
    except (Exception, SystemExit) as cause:
        raise PlanError(f"{file}: cannot be loaded: {cause!r}") from cause
    if not hasattr(module, name):
        raise PlanError(f"{file} defines no {name!r}. Mend the name after the colon in {reference!r}.")
    return getattr(module, name)


class _SealedPackage(MetaPathFinder, Loader):
    """Holds one file and its imports under a private name, so two plans can each have their own `helper`."""

    def __init__(self, package: str, file: str, files: Mapping[str, bytes]) -> None:
        imported = _modules(file, files)
        self.package, self.files, self.root = package, files, confinement.root()
        self.top_names = {name.partition(".")[0] for name in imported}
        self.modules = {f"{package}.{name}": path for name, path in (imported | {module_name(file): file}).items()}
        self.importlib = ModuleType("importlib")
        vars(self.importlib).update(import_module=self._import_module, __getattr__=importlib.__getattribute__)

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_package = any(name.startswith(f"{fullname}.") for name in self.modules)
        if not (is_package or fullname in self.modules):
            return None
        return ModuleSpec(fullname, self, is_package=is_package or self.modules[fullname].endswith("/__init__.py"))

    def exec_module(self, module: ModuleType) -> None:
        if file := self.modules.get(module.__name__):
            own_builtins = vars(builtins) | {"__import__": self._import}
            vars(module).update(__file__=str(self.root / file), __builtins__=own_builtins)
            exec(compile(self.files[file], file, "exec"), vars(module))

    def _is_sealed(self, name: str) -> bool:
        return name.partition(".")[0] in self.top_names

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        if not level and self._is_sealed(name):
            found = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
            return found if fromlist else sys.modules[f"{self.package}.{name.partition('.')[0]}"]
        found = builtins.__import__(name, globals, locals, fromlist, level)
        return self.importlib if found is importlib else confinement.checked(found)

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        name, package = (f"{self.package}.{one}" if self._is_sealed(one) else one for one in (name, package or ""))
        return confinement.checked(importlib.import_module(name, package))
