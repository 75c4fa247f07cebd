"""Steer many features of the lab's SAE, and keep every measurement for lab_validation.py to judge.

    python harness/benchmarks/lab_validation_measure.py MEASURED.npz [--device cuda] [--jobs 14]

Each feature is imaged once under each mask, by the same code as a study. It can then be one study's
target and other studies' control. A second run adds the chunks that the file lacks.
"""

import argparse
import multiprocessing
import tempfile
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from refute.base.files import json_digest
from refute.base.pictures import decode_png
from refute.compute.session import Session
from refute.compute.settings import Settings
from refute.lab.reader import read
from refute.models.arms import BASELINE, Arm
from refute.plan.reading import read_plan
from refute.plan.schema import Plan
from refute.study.experiment import TEST
from refute.study.images import ImageExperiment

ROOT = Path(__file__).parents[2]
FORMAT = 1
# The lab's claims steer under these two masks.
MASKS = {"central": "lab_mouth", "full": "lab_zoom"}
CLAIMS = ("lab_mouth", "lab_zoom", "lab_null")
FEATURES_PER_CHUNK, FAKES_PER_CHUNK = 21, 2
Arrays = dict[str, NDArray[Any]]


@cache
def stated_plan(study: str) -> Plan:
    plan = read_plan(ROOT, study).plan
    assert isinstance(plan, Plan)
    return plan


@cache
def session_in(folder: str, device: str) -> Session:
    torch.set_num_threads(1)
    return Session(Settings(Path(tempfile.mkdtemp(dir=folder)), device), ROOT)


def measure(job: tuple[int, str], folder: str, device: str, size: int) -> tuple[str, Arrays]:
    """One chunk of the live features, in a seeded order that starts with the claims' own. Fakes are negative."""
    chunk, mask = job
    plan = stated_plan(f"{MASKS[mask]}/crops")
    assert plan.model and plan.intervention and isinstance(plan.intervention.strength, float)
    # One batch holds the whole chunk.
    model = plan.model.model_copy(update={"batch": 1 + FAKES_PER_CHUNK + size})
    together = plan.model_copy(update={"model": model, "controls": plan.controls.model_copy(update={"count": size})})
    experiment = ImageExperiment(session_in(folder, device), together, f"{mask} {chunk}")
    reference, active = experiment.reference()
    assert active
    claimed = [part.feature for claim in CLAIMS if (part := stated_plan(f"{claim}/crops").intervention)]
    shuffled = np.random.default_rng(0).permutation(len(active)).tolist()
    live = [feature for feature in dict.fromkeys(claimed + shuffled) if active[feature]]
    features = live[chunk * size : (chunk + 1) * size]
    fakes = range(1 + chunk * FAKES_PER_CHUNK, 1 + (chunk + 1) * FAKES_PER_CHUNK)
    magnitude = plan.intervention.strength * reference.median_norm
    arms = [Arm(f"planted_{seed}", magnitude, random=(seed, 0)) for seed in fakes]
    arms += [Arm(f"feature_{feature}", magnitude, feature) for feature in features]

    units = experiment.generate(plan.data.pairs(), [BASELINE, *arms], TEST)
    whole = experiment.whole_columns(units, TEST)
    columns = {name: cells for name, cells in experiment.study_columns(units, TEST).items() if "box_" not in name}
    columns |= whole | {"true_mouth": [], "true_size": []}
    for unit in units:
        pngs = map(experiment.session.store.read_image, unit.outputs.values())
        pixels = np.stack([np.asarray(decode_png(png)) for png in pngs])
        reading = read(torch.from_numpy(pixels).permute(0, 3, 1, 2))
        columns["true_mouth"] += reading.mouth.tolist()
        columns["true_size"] += reading.size.tolist()
    shape = (len(plan.data.prompts), len(plan.data.seeds), 1 + len(arms))
    arrays = {name: np.array(cells, np.float32).reshape(shape) for name, cells in columns.items()}
    paths = sorted(
        {f"{entry.maker['model']}: {entry.maker['path']}" for *_, entry in experiment.ledger.used if entry.maker}
    )
    steered = np.array([-seed for seed in fakes] + features)
    return f"{mask}.{chunk}", arrays | {"steered": steered, "active": np.array(active), "paths": np.array(paths)}


def design_digest() -> str:
    """Of all that the measurements depend on."""
    parts = {"model", "featurizer", "intervention", "data", "reference", "measure", "scorers", "detector", "detector_2"}
    return json_digest([stated_plan(f"{claim}/crops").model_dump(include=parts) for claim in MASKS.values()])


def load(path: Path) -> Arrays:
    measured = dict(np.load(path))
    if (measured["format"], measured["design"]) != (FORMAT, design_digest()):
        raise SystemExit(f"{path} was measured on other weights or plans. Measure into a new file.")
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measured", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--jobs", type=int, default=14)
    parser.add_argument("--chunks", type=int, default=10, help=f"of {FEATURES_PER_CHUNK} features, for each mask")
    parser.add_argument("--seconds", type=float, default=1e6, help="stop then, and keep the finished chunks")
    options = parser.parse_args()
    started, kept = time.monotonic(), {"format": np.array(FORMAT), "design": np.array(design_digest())}
    if options.measured.exists():
        kept = load(options.measured)
    jobs = [(chunk, mask) for mask in MASKS for chunk in range(options.chunks) if f"{mask}.{chunk}.steered" not in kept]
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(options.jobs) as pool,
        suppress(multiprocessing.TimeoutError),
    ):
        work = partial(measure, folder=folder, device=options.device, size=FEATURES_PER_CHUNK)
        results = pool.imap_unordered(work, jobs)
        for _ in jobs:
            name, arrays = results.next(max(0, started + options.seconds - time.monotonic()))
            kept |= {f"{name}.{column}": values for column, values in arrays.items()}
            np.savez(options.measured, allow_pickle=False, **kept)
            print(f"{name} after {time.monotonic() - started:.0f} s ({'; '.join(arrays['paths'])})", flush=True)


if __name__ == "__main__":
    main()
