"""Time what `refute screen feature_7446 --features 0-10239` does, at full size and on random weights.

python harness/benchmarks/screen.py [--models DIR] [--features N]
"""

import resource
import tempfile
import time
from pathlib import Path

import pinned

from refute.authoring import screen_results
from refute.authoring.screening import screen
from refute.compute.session import Session
from refute.compute.settings import Settings

if __name__ == "__main__":
    arguments = pinned.parser(__doc__)
    arguments.add_argument("--features", type=int, default=pinned.MAIN.featurizer.features)
    options, began = arguments.parse_args(), time.perf_counter()

    def say(line):
        print(f"{time.perf_counter() - began:6.1f} s  {line}", flush=True)

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        with Session(Settings(scratch, "cuda", options.models, rehearsal=scratch), pinned.ROOT) as session:
            ranking = screen(session, pinned.MAIN, chosen=range(options.features), finalists=10, say=say)
            screen_results.sheet(ranking, pinned.MAIN, session.store)
            rows, peak = len(screen_results.table(ranking).splitlines()) - 1, session.worker().peak_bytes
        say(f"{rows:,} features ranked")
        sizes = [path.stat().st_size for path in scratch.rglob("*.png")]
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{len(sizes):,} images, {sum(sizes) / 1e9:.1f} GB; GPU {peak / 1e9:.1f} GB; host {memory / 1e9:.1f} GB")
