"""Load a rule, scorer, detector or encoder that a plan names as `file.py:name`."""

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from refute.base.errors import PlanError
from refute.base.files import sha256


def source_file(reference: str) -> str:
    return reference.rpartition(":")[0]


def load(reference: str, sealed_files: Mapping[str, bytes]) -> Any:
    """Run the sealed bytes themselves, so that neither a later edit nor stale bytecode can stand in."""
    file, _, name = reference.rpartition(":")
    source = sealed_files[file]
    module_name = f"refute_plan_code_{sha256(source)[:16]}"
    if module_name not in sys.modules:
        module = sys.modules[module_name] = ModuleType(module_name)
        try:
            exec(compile(source, file, "exec"), module.__dict__)
        # A file that calls sys.exit(0) must not end the run as a PASS.
        except (Exception, SystemExit) as cause:
            del sys.modules[module_name]
            raise PlanError(f"{file}: cannot be loaded: {cause!r}") from cause
    if not hasattr(sys.modules[module_name], name):
        raise PlanError(f"{file} defines no {name!r}. Mend the name after the colon in {reference!r}.")
    return getattr(sys.modules[module_name], name)
