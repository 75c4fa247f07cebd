"""Time `pytest claims/feature_7446 -m gpu --refute-rehearse` against baseline.py, on one GPU.

python harness/benchmarks/speed.py [--models DIR] [--baseline-units N] [--steps 1 4 20] [--guided-seeds N]

The baseline's whole time is its start-up plus 2,300 times its time for an image. With --guided-seeds under 5, the
images that refute does not make at 20 steps are added to its time in the same way.
The baseline is not charged for densities, calibration, audits, statistics or receipts; refute is.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pinned
import torch

from refute.receipts.runs import REHEARSALS, find_runs, read_receipt
from refute.verdict import Verdict

CACHES = ("TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "PYTHONPYCACHEPREFIX")
SEEDS = len(pinned.MAIN.data.seeds)


def rehearse(scratch: Path, steps: int, label: str) -> tuple[float, float, float]:
    """Seconds for the whole command, and for an image in steady state: in all, and to generate it."""
    seeds = options.guided_seeds if pinned.GUIDANCE[steps] else SEEDS
    project, images = pinned.project(scratch / f"{label}{steps}", steps, seeds), pinned.IMAGES * seeds // SEEDS
    command = [sys.executable, "-m", "pytest", "claims/feature_7446", "-m", "gpu", "-q", "--refute-rehearse", *models]
    began = time.perf_counter()
    finished = subprocess.run(command, cwd=project, capture_output=True, text=True)
    whole = time.perf_counter() - began
    evidence = [read_receipt(run).evidence for run in find_runs(project / "artifacts" / REHEARSALS)]
    if finished.returncode != Verdict.NO_VERDICT.exit_code or len(evidence) != len(pinned.STUDIES):
        sys.exit(f"the rehearsal did not finish:\n{finished.stdout}{finished.stderr}")
    assert sum(study.effort.images_made for study in evidence) == images
    stages = [(name, seconds / images) for study in evidence for name, seconds in study.effort.steady_seconds.items()]
    print(f"refute, {steps} steps, {images:,} images, {label} compile caches: {whole:.1f} s in all")
    print("  ms an image:", ", ".join(f"{name} {1000 * seconds:.2f}" for name, seconds in stages))
    print(f"  peak GPU memory reserved: {max(study.effort.peak_gpu_bytes for study in evidence) / 1e9:.1f} GB")
    for maker in {name: maker for study in evidence for name, maker in study.makers.items()}.values():
        if maker.audit:
            gaps = ", ".join(f"{name} {gap.value} (at most {gap.tolerance})" for name, gap in maker.audit.items())
            print(f"  {maker.model}, batch {maker.batch}: {maker.path} path; {gaps}")
    each = sum(seconds for _, seconds in stages)
    return whole + (pinned.IMAGES - images) * each, each, dict(stages)["images"]


def baseline() -> dict[int, tuple[float, float, float]]:
    """As `rehearse`, by the number of steps."""
    command = [sys.executable, str(Path(__file__).with_name("baseline.py")), f"--units={options.baseline_units}"]
    command += ["--steps", *map(str, options.steps), *(option.replace("refute-", "", 1) for option in models)]
    result, times = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout), {}
    print(f"baseline: start-up {result['start_up']:.1f} s")
    for name, seconds in result["measuring"].items():
        print(f"  {name}: {1000 * seconds:.1f} ms an image, in batches of {result['batch'][name]}")
    for steps, (seconds, batch) in result["generating"].items():
        print(f"  images, {steps} steps: {1000 * seconds:.1f} ms an image, in batches of {batch}")
        each = seconds + sum(result["measuring"].values())
        times[int(steps)] = result["start_up"] + pinned.IMAGES * each, each, seconds
    return times


if __name__ == "__main__":
    arguments = pinned.parser(__doc__)
    arguments.add_argument("--baseline-units", type=int, default=100)
    arguments.add_argument("--steps", type=int, nargs="+", default=[*pinned.GUIDANCE], choices=pinned.GUIDANCE)
    arguments.add_argument("--guided-seeds", type=int, default=SEEDS)
    options = arguments.parse_args()
    models = [f"--refute-models={options.models.resolve()}"] if options.models else []
    with tempfile.TemporaryDirectory() as folder:
        # Both sides get bytecode, as after `pip install`. Some machines forbid it, and imports then take twice as long.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update({name: f"{folder}/{name}" for name in CACHES})
        runs = [(options.steps[0], "empty"), *((steps, "warm") for steps in options.steps)]
        ours = {run: rehearse(Path(folder), *run) for run in runs}
        theirs = baseline()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {os.cpu_count()} CPUs")
    for (steps, label), own in ours.items():
        parts = zip(("command, s", "steady, ms", "generating, ms"), (1, 1000, 1000), own, theirs[steps], strict=True)
        ratios = (
            f"{name} {unit * one:.1f} against {unit * other:.1f}, {other / one:.2f}x"
            for name, unit, one, other in parts
        )
        print(f"{steps} steps, {label} compile caches:", "; ".join(ratios))
