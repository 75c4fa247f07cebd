"""Time and size of a claim's report, on made-up runs: PYTHONPATH=harness python harness/benchmarks/report.py"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.report import runs

# Prompts, controls, the images' side, and runs in the history.
CASES = {
    "published design": (20, 20, 512, 1),
    "500 runs": (20, 20, 64, 500),
    "1,000 prompts, 99 controls": (1000, 99, 64, 1),
}
# In a new process, with the modules that a pytest run has loaded by then.
TIMED = """
import sys, time, pathlib, refute.receipts.runs, refute.rules.judge
wall, cpu = time.perf_counter(), time.process_time()
from refute.report import write_claim_report
page = write_claim_report(pathlib.Path(sys.argv[1]), "demo")
print(f"{time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s CPU, {page.stat().st_size / 1e6:.2f} MB")
"""


def timed(root: Path) -> str:
    return subprocess.check_output([sys.executable, "-c", TIMED, root / "artifacts"], text=True).strip()


def main() -> None:
    for name, (prompts, controls, side, history) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            data = {"prompts": [f"a photo of animal {at}" for at in range(prompts)], "seeds": [0, 1, 2, 3, 4]}
            sealed = runs.seal(root, crops=True, data=data, controls={"count": controls})
            result = runs.result(sealed, size=(side, side), images=101)
            for _ in range(history):
                runs.write(sealed, result)
            first = timed(root)
            runs.write(sealed, result)
            print(f"{name}: first {first}; after one more run {timed(root)}", flush=True)


if __name__ == "__main__":
    main()
