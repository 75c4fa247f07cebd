"""SIGKILL lab runs at random moments, resume each, and compare it with a run that was left alone.

python harness/benchmarks/kills.py [--kills 50] [--kills-per-run 1] [--full]

Runs are forked from a process that has done the imports, so that every kill falls within the work itself.
Without --full, the claim is cut to 8 prompts and 1 seed, with all 23 arms and both studies.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import lab_project
import pytest

from refute.receipts.runs import find_runs, read_receipt
from refute.receipts.store import Store
from refute.verification.run import verify_run

PRELOADED = [
    *(f"refute.compute.{name}" for name in ("device", "image_generation", "image_scoring")),
    "diffusers.pipelines.stable_diffusion_xl.pipeline_stable_diffusion_xl",
]


def command(project: Path, artifacts: Path) -> None:
    os.chdir(project)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with (project / "log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.exit(pytest.main(["claims", "-p", "pytest_refute", f"--refute-artifacts={artifacts}"]))


def run(project: Path, artifacts: Path, kill_after: float | None = None) -> int:
    process = multiprocessing.get_context("forkserver").Process(target=command, args=(project, artifacts))
    process.start()
    process.join(kill_after)
    process.kill()
    process.join()
    return process.exitcode


def outcome(artifacts: Path) -> dict[str, tuple[str, bytes]]:
    """Each study's last verdict and scores. Every receipt must verify, those of killed runs too."""
    found = {}
    for folder in find_runs(artifacts):
        if problems := verify_run(folder, store=Store.of(artifacts)).problems:
            sys.exit(f"{folder} does not verify: {problems}")
        found[folder.parent.name] = (read_receipt(folder).verdict, (folder / "scores.csv").read_bytes())
    return found


def main(scratch: Path, options: argparse.Namespace) -> None:
    size = {} if options.full else {"prompts": 8, "seeds": 1, "short_calibration": True}
    project, rng = lab_project.make(scratch, **size), random.Random(options.seed)
    run(project, scratch / "warm-up", kill_after=0)
    began = time.perf_counter()
    code = run(project, scratch / "alone")
    duration, expected = time.perf_counter() - began, outcome(scratch / "alone")
    if len(expected) != 2:
        sys.exit((project / "log").read_text())
    kills = runs = 0
    while kills < options.kills:
        artifacts = Path(tempfile.mkdtemp(prefix="run-", dir=scratch))
        due, began = min(options.kills_per_run, options.kills - kills), time.perf_counter()
        if all(run(project, artifacts, rng.uniform(0, duration / options.kills_per_run)) < 0 for _ in range(due)):
            kills, runs = kills + due, runs + 1
        else:
            # It ended before a kill was due, so it is not counted. The machine is faster than when it was timed.
            duration = time.perf_counter() - began
        if (run(project, artifacts), outcome(artifacts)) != (code, expected):
            sys.exit(f"{artifacts.name} ended otherwise:\n{(project / 'log').read_text()}")
    verdicts = ", ".join(f"{study} {verdict}" for study, (verdict, _) in expected.items())
    print(f"{kills} kills in {runs} runs: all ended in the same scores.csv and in receipts that verify ({verdicts})")


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--kills", type=int, default=50)
    arguments.add_argument("--kills-per-run", type=int, default=1)
    arguments.add_argument("--full", action="store_true", help="the whole claim, 2,300 images")
    arguments.add_argument("--seed", type=int, default=0)
    multiprocessing.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), arguments.parse_args())
