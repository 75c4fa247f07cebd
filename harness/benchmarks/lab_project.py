"""A copy of claims/lab_mouth at another size, for the CPU benchmarks."""

import shutil
from pathlib import Path

import tomlkit

from refute.plan.sealing import open_sealed, seal_plan

ROOT = Path(__file__).parents[2]
CLAIM = "lab_mouth"


def make(folder: Path, prompts: int = 20, seeds: int = 5, *, short_calibration: bool = False) -> Path:
    shutil.copytree(ROOT / "claims" / CLAIM, folder / "claims" / CLAIM)
    for study in (f"{CLAIM}/main", f"{CLAIM}/crops"):
        plan = open_sealed(ROOT, study).plan.model_dump(mode="json", exclude_unset=True, exclude={"amendment"})
        plan["data"] = {"prompts": plan["data"]["prompts"][:prompts], "seeds": list(range(seeds))}
        if short_calibration:
            plan["calibration"] |= {"prompts": plan["calibration"]["prompts"][:2], "seeds": [0, 1]}
        path = folder / "prereg" / f"{study}.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(tomlkit.dumps(plan))
        seal_plan(folder, study)
    return folder
