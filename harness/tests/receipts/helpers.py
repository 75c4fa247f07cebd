"""Runs to check, and the edits that a forger would make."""

import hashlib
import json
from pathlib import Path

from refute.plan.reading import read_plan
from refute.plan.sealing import open_sealed
from refute.receipts.runs import write_run
from tests.support import painted, projects

REPOSITORY = Path(__file__).parents[3]


def run_study(root, study):
    sealed = open_sealed(root, study)
    return write_run(root / "artifacts", sealed, projects.run(sealed))


def amendment_of(parent):
    return {"seen": "Nothing.", "parents": {parent.study.split("/")[1]: parent.seal.sha256}}


def painted_chain(root):
    """A study that fails, and its amendment that passes. Returns the amendment's run."""
    first = painted.add_study(root, "paint/main", target=0)
    run_study(root, "paint/main")
    painted.add_study(root, "paint/crops", crops=True, amendment=amendment_of(first))
    return run_study(root, "paint/crops")


def lab_plan(*, crops=False, **changes):
    """The lab's true claim on its learned weights, cut down to 4 pairs of 6 arms."""
    lab = read_plan(REPOSITORY, "lab_mouth/crops").plan.model_dump(exclude_unset=True)
    plan = {name: lab[name] for name in ("format", "statement", "model", "featurizer", "intervention")}
    plan |= {
        "data": {"prompts": ["a photo of a dog", "a photo of a lion"], "seeds": [0, 1]},
        "calibration": {"prompts": ["a photo of a goat"], "seeds": [0], "strengths": [0.25, 0.5]},
        "reference": {
            "prompts": [f"a photo of a {a} with its mouth wide open" for a in ("sheep", "deer")],
            "seeds": [0],
        },
        "controls": {"count": 3},
        "measure": {name: lab["measure"][name] for name in ("positive", "negative")},
        "scorers": {"clip": lab["scorers"]["clip"]},
        "rules": projects.CROP_RULES if crops else projects.WHOLE_IMAGE_RULES,
    }
    if crops:
        plan = projects.merged(plan, {"detector": lab["detector"], "measure": {"crop_scale": 1.3}})
    return projects.merged(plan, changes)


def files_of(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _digests(run, but):
    return {name: hashlib.sha256((run / name).read_bytes()).hexdigest() for name in files_of(run) if name not in but}


def recompute_sums(run):
    listing = "".join(f"{digest}  {name}\n" for name, digest in _digests(run, ["SHA256SUMS"]).items())
    (run / "SHA256SUMS").write_text(listing)


def edit_json(path, change):
    fields = json.loads(path.read_bytes())
    change(fields)
    path.write_text(json.dumps(fields))


def forge(run, change=lambda receipt: None):
    """Edit the receipt, and make every hash in the folder agree."""
    outputs = _digests(run, ["SHA256SUMS", "receipt.json"])
    edit_json(run / "receipt.json", lambda receipt: (receipt.update(outputs=outputs), change(receipt)))
    recompute_sums(run)
