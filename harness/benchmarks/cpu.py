"""Time each command on a CPU, on a claim at its usual size and with ten times its seeds.

python harness/benchmarks/cpu.py [CLAIM...] [--times 1 10]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lab_project

from refute.plan.sealing import open_sealed
from refute.receipts.runs import find_runs

REPEATS = 3


def measure(project: Path, *arguments: object, code: int = 0) -> tuple[float, float]:
    """Seconds, and peak resident memory in GB."""
    began = time.perf_counter()
    command = [sys.executable, "-m", *map(str, arguments)]
    process = subprocess.Popen(command, cwd=project, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != code:
        sys.exit(f"{command} exited with {os.waitstatus_to_exitcode(status)}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def report(label: str, project: Path, *arguments: object, repeats: int = REPEATS) -> None:
    seconds, memory = zip(*(measure(project, *arguments) for _ in range(repeats)), strict=True)
    print(f"  {label:<30}{statistics.median(seconds):8.2f} s{max(memory):7.2f} GB", flush=True)


def time_commands(claim: str, times: int, project: Path) -> None:
    study = lab_project.studies_of(claim)[0]
    plan = open_sealed(lab_project.ROOT, study).scored_plan
    print(f"{claim}: {times * plan.arm_count * len(plan.data.pairs()):,} outputs, {os.cpu_count()} cores", flush=True)
    lab_project.make(project, seeds=times * len(plan.data.seeds), claim=claim)
    report("refute preview", project, "refute", "preview", claim, "--artifacts", project / "previewed", repeats=1)
    report("pytest, from empty artifacts", project, "pytest", "claims", repeats=1)
    report("pytest, again", project, "pytest", "claims")
    run = find_runs(project / "artifacts", study=study.partition("/")[2])[-1]
    report("refute judge", project, "refute", "judge", study, run / "scores.csv")
    report("refute verify", project, "refute", "verify", claim)
    report("refute export --images", project, "refute", "export", claim, "--images", "-o", "claim.zip", repeats=1)
    report("refute verify claim.zip", project, "refute", "verify", "claim.zip")
    report("refute report", project, "refute", "report")
    report("refute store", project, "refute", "store")
    report("refute --help", project, "refute", "--help")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claims", nargs="*", default=[lab_project.CLAIM], help="They must be true claims.")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    options = parser.parse_args()
    for claim in options.claims:
        for times in options.times:
            with tempfile.TemporaryDirectory() as folder:
                time_commands(claim, times, Path(folder))
