"""Time the FAIL of a new claim that has no effect and 99 controls, with `stop_early` and without, on a CPU.

python harness/benchmarks/early.py [ROW...]

Each is `pytest claims` from empty artifacts, on plans as `refute new` writes them.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import tomlkit
from cpu import measure

from refute.authoring.choices import Choices, Preset
from refute.authoring.new_claim import write_claim
from refute.lab.prompts import CONCEPTS
from refute.plan.sealing import open_sealed
from refute.verdict import Verdict

ROOT = Path(__file__).parents[2]
NULL = open_sealed(ROOT, "lab_null/main").scored_plan
# A direction that has nothing to do with sentiment.
NUMBERS = ["positive,negative", *(f"It has four {thing},It has five {thing}" for thing in ("legs", "doors", "parts"))]
ROWS = ("lab", "lab_100_pairs", "gpt2")


def write(root: Path, row: str, *, stop_early: bool) -> None:
    def change(name: str, section: str, **values: object) -> None:
        document: Any = tomlkit.parse((path := root / f"prereg/null/{name}.toml").read_text())
        document[section].update(values)
        path.write_text(tomlkit.dumps(document))

    if row == "gpt2":
        (pairs := root / "pairs.csv").write_text("\n".join(NUMBERS))
        write_claim(root, Choices("null", "positive", "negative", Preset.GPT2, contrast=pairs, controls=99))
    else:
        texts = (f"a photo of an animal {phrase}" for phrase in CONCEPTS["mouth"])
        write_claim(root, Choices("null", *texts, Preset.LAB, [NULL.intervention.feature]))
        change("_claim", "reference", prompts=NULL.reference.prompts)
    if row == "lab_100_pairs":
        change("_claim", "data", prompts=NULL.data.prompts, seeds=NULL.data.seeds)
    change("main", "rules", stop_early=stop_early)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=ROWS, help=", ".join(ROWS))
    for row in parser.parse_args().rows:
        seconds = []
        for stop_early in (True, False):
            with tempfile.TemporaryDirectory() as folder:
                write(root := Path(folder), row, stop_early=stop_early)
                measure(root, "refute", "seal", "null")
                seconds.append(measure(root, "pytest", "claims", code=Verdict.FAIL.exit_code)[0])
        early, whole = seconds
        print(f"{row}: {early:.1f} s, against {whole:.1f}: {whole / early:.1f}x", flush=True)
