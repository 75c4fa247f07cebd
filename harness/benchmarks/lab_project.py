"""A copy of one of this repository's claims at another size, for the CPU benchmarks."""

import shutil
from pathlib import Path

import tomlkit

from refute.plan.sealing import open_sealed, seal_plan

ROOT = Path(__file__).parents[2]
CLAIM = "lab_mouth"


def studies_of(claim: str) -> list[str]:
    return [f"{claim}/{seal.name.partition('.')[0]}" for seal in sorted(ROOT.glob(f"prereg/{claim}/*.seal.json"))]


def make(
    folder: Path, prompts: int | None = None, seeds: int = 5, *, claim: str = CLAIM, short_calibration: bool = False
) -> Path:
    shutil.copytree(ROOT / "claims" / claim, folder / "claims" / claim)
    for study in studies_of(claim):
        plan = open_sealed(ROOT, study).plan.model_dump(mode="json", exclude_unset=True, exclude={"amendment"})
        plan["data"] |= {"prompts": plan["data"]["prompts"][:prompts], "seeds": list(range(seeds))}
        if short_calibration:
            plan["calibration"] |= {"prompts": plan["calibration"]["prompts"][:2], "seeds": [0, 1]}
        path = folder / "prereg" / f"{study}.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(tomlkit.dumps(plan))
        seal_plan(folder, study)
    return folder
