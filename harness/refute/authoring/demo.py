"""Copy a lab claim into a folder, as a small project of its own."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from refute.base.errors import PlanError
from refute.base.project import sealed_studies
from refute.plan.sealing import open_sealed


def bundled_project() -> Path:
    """The checkout that this file is in, or else the copy of the lab's claims that the wheel holds."""
    checkout = Path(__file__).parents[2]
    if Path(__file__).parents[1].name == "harness" and (checkout / "prereg").is_dir():
        return checkout
    package = find_spec("refute_demo")
    if not package or not package.submodule_search_locations:
        raise PlanError("this installation lacks the lab's claims. Install pytest-refute again.")
    return Path(package.submodule_search_locations[0])


def copy_demo(folder: Path, claim: str) -> None:
    """Files that are there already are left as they are."""
    source = bundled_project()
    known = sorted(path.name for path in source.glob("claims/lab_*"))
    if claim not in known:
        raise PlanError(f"the lab has no claim {claim!r}. Choose from {', '.join(known)}.")
    names = {name for study in sealed_studies(source, claim) for name in open_sealed(source, study).files}
    names |= {module.relative_to(source).as_posix() for module in source.glob(f"claims/{claim}/*.py")}
    for name in names:
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, folder / name)
    # It keeps the settings of any project around the folder out of this one.
    if not (folder / "pytest.ini").exists():
        (folder / "pytest.ini").write_text("[pytest]\n")
