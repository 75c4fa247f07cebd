"""Time `pytest claims/feature_7446 -m gpu --refute-rehearse` against baseline.py, on one GPU.

python harness/benchmarks/speed.py [--models DIR] [--baseline-units N]

With fewer than 100 units, the baseline's whole time is its start-up plus 2,300 times its time for an image.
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


def rehearse(scratch: Path, label: str) -> tuple[float, float]:
    """Seconds for the whole command, and seconds an image in steady state."""
    artifacts = scratch / label
    command = [sys.executable, "-m", "pytest", "claims/feature_7446", "-m", "gpu", "-q", "--refute-rehearse"]
    command += [f"--refute-artifacts={artifacts}", *([f"--refute-models={options.models}"] if options.models else [])]
    caches = {name: str(scratch / name) for name in ("TRITON_CACHE_DIR", "CUDA_CACHE_PATH")}
    began = time.perf_counter()
    finished = subprocess.run(command, cwd=pinned.ROOT, env=os.environ | caches, capture_output=True, text=True)
    whole = time.perf_counter() - began
    evidence = [read_receipt(run).evidence for run in find_runs(artifacts / REHEARSALS)]
    if finished.returncode != Verdict.NO_VERDICT.exit_code or len(evidence) != 3:
        sys.exit(f"the rehearsal did not finish:\n{finished.stdout}{finished.stderr}")
    assert sum(study.effort.images_made for study in evidence) == pinned.IMAGES
    stages = [stage for study in evidence for stage in study.effort.steady_seconds.items()]
    print(f"refute, {label} compile caches: {whole:.1f} s in all")
    print("  ms an image:", ", ".join(f"{name} {1000 * seconds / pinned.IMAGES:.2f}" for name, seconds in stages))
    print(f"  peak GPU memory reserved: {max(study.effort.peak_gpu_bytes for study in evidence) / 1e9:.1f} GB")
    for maker in {name: maker for study in evidence for name, maker in study.makers.items()}.values():
        if maker.audit:
            gaps = ", ".join(f"{name} {gap.value} (at most {gap.tolerance})" for name, gap in maker.audit.items())
            print(f"  {maker.model}, batch {maker.batch}: {maker.path} path; {gaps}")
    return whole, sum(seconds for _, seconds in stages) / pinned.IMAGES


def baseline() -> tuple[float, float]:
    command = [sys.executable, str(Path(__file__).with_name("baseline.py")), f"--units={options.baseline_units}"]
    command += [f"--models={options.models}"] if options.models else []
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    each = sum(result["seconds_an_image"].values())
    whole = result["start_up"] + pinned.IMAGES * each
    print(f"baseline, from {result['images']:,} images: {whole:.1f} s in all, start-up {result['start_up']:.1f} s")
    for name, seconds in result["seconds_an_image"].items():
        print(f"  {name}: {1000 * seconds:.1f} ms an image, in batches of {result['batch'][name]}")
    return whole, each


if __name__ == "__main__":
    arguments = pinned.parser(__doc__)
    arguments.add_argument("--baseline-units", type=int, default=100)
    options = arguments.parse_args()
    options.models = options.models and options.models.resolve()
    with tempfile.TemporaryDirectory() as folder:
        (cold, _), (warm, steady) = rehearse(Path(folder), "empty"), rehearse(Path(folder), "warm")
    their_whole, their_steady = baseline()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {os.cpu_count()} CPUs")
    print(
        f"steady state: {1000 * steady:.1f} against {1000 * their_steady:.1f} ms an image: {their_steady / steady:.2f}x"
    )
    print(
        f"whole command: {their_whole / cold:.2f}x from empty compile caches, {their_whole / warm:.2f}x from warm ones"
    )
