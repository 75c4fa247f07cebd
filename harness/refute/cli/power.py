import json
import os
import sys
from dataclasses import asdict
from functools import partial
from itertools import count, repeat
from pathlib import Path
from typing import Annotated

import typer

from refute.cli._options import Artifacts, Study

ZOOMS = (1.25, 1.5, 2.0, 3.0)
EFFECTS = (0.5, 1.0, 1.5, 2.0, 3.0)


def power(
    study: Study,
    datasets: Annotated[int, typer.Option(min=1, max=100_000, help="Simulated studies for each row.")] = 200,
    effect: Annotated[float, typer.Option(help="Suggest sizes for this effect, in thresholds.")] = 2.0,
    assume: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set an assumption. May be repeated.")
    ] = None,
    calibration: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Calibration scores. Default: the latest run's.")
    ] = None,
    no_calibration: Annotated[bool, typer.Option("--no-calibration", help="Read no scores.")] = False,
    sizes: Annotated[bool, typer.Option(help="Search for the smallest designs that are enough.")] = True,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: artifacts/CLAIM/power_STUDY.png")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the simulation.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    artifacts: Artifacts = None,
) -> None:
    """Simulate how often a plan, sealed or not, gives each verdict, and suggest sizes."""
    if "numpy" not in sys.modules:
        # The matrices are tiny. On a busy machine, threads that wait for each other cost ten times the time.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from concurrent.futures import ProcessPoolExecutor

    from tqdm import tqdm

    from refute.base import project
    from refute.base.errors import PlanError, RefuteError
    from refute.plan.reading import new_lock, read_plan, with_lock
    from refute.plan.schema import Plan
    from refute.power import display
    from refute.power import sizes as sizing
    from refute.power.assumptions import Assumptions
    from refute.power.calibration import Calibration, calibrated, find_calibration
    from refute.power.screen import find_noise
    from refute.power.simulation import Truth, count_verdicts, faults_of
    from refute.receipts.runs import require_outside_runs

    root, study = project.locate_study(study)
    draft = read_plan(root, study)
    # With the modules that its own rules import.
    plan = with_lock(root, study, draft, new_lock(root, draft.plan, {})).plan
    if not isinstance(plan, Plan):
        raise PlanError(f"{study} is a {plan.kind} study, which has no score table to simulate")
    artifacts, (claim, name) = project.artifacts_folder(root, artifacts), project.split_study(study)
    plot = plot or artifacts / claim / f"power_{name}.png"
    if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise RefuteError(f"--plot {plot}: end the name in .png, .svg or .pdf")
    require_outside_runs(plot)
    if not 0 < effect <= 1000:
        raise RefuteError(f"--effect {effect}: give a multiple of the threshold, above 0 and up to 1000")
    if calibration and no_calibration:
        raise RefuteError("give --calibration or --no-calibration, not both")
    if malformed := [text for text in assume or [] if "=" not in text]:
        raise RefuteError(f"--assume {malformed[0]}: write NAME=VALUE, such as slope=2")
    given = {key.strip().lower(): value for key, value in (text.split("=", 1) for text in assume or [])}

    assumed = Assumptions.of(plan).but(given)
    if screened := None if no_calibration else find_noise(artifacts / claim, plan):
        assumed = screened.applied_to(assumed).but(given)
    scores = Calibration(calibration) if calibration else None
    if not (scores or no_calibration):
        scores = find_calibration(artifacts, study, plan)
    if scores:
        assumed = calibrated(assumed, scores, plan).but(given)

    goal = Truth(effect, assumed.shared.target_zoom)
    truths = [Truth(0), Truth(None), *(Truth(0, zoom) for zoom in ZOOMS if plan.output == "image")]
    truths += [Truth(None, screened=screened.candidates)] if screened else []
    truths += [Truth(max(EFFECTS), breaks=fault) for fault in faults_of(plan)]
    truths += [Truth(size, goal.zoom) for size in sorted({*EFFECTS, effect})]
    with ProcessPoolExecutor(min(os.cpu_count() or 1, len(truths))) as pool:
        # The search is the longest task, so it starts first. Each task has its own seed.
        search = pool.submit(sizing.suggest, plan, assumed, goal, seed) if sizes else None
        counted = pool.map(partial(count_verdicts, plan, assumed), truths, repeat(datasets), count(seed))
        results = dict(zip(truths, tqdm(counted, "simulating", len(truths), leave=False, disable=None), strict=True))
        plot = display.draw(results, f"{study}, simulated", plot)
        enough = search.result() if search else None

    if as_json:
        report = {
            "assumptions": {"scorers": assumed.scorers, **dict(assumed.shared), "sources": assumed.sources},
            "rows": [asdict(truth) | {"verdicts": counts} for truth, counts in results.items()],
            "sizes": None if enough is None else [asdict(size) for size in enough],
            "plot": str(plot),
        }
        print(json.dumps(report, default=dict))
        return
    design = f"{len(plan.data.prompts)} prompts x {len(plan.data.seeds)} seeds, {plan.controls.count} controls"
    print(f"{study}: {plan.rules.set} rules, {design}. {datasets:,} simulated studies a row.")
    print("", *display.table_lines(results), "", sep="\n")
    print(*plan.rules.sealing_advice(plan.controls.count, len(plan.data.prompts)), sep="\n")
    if enough is not None:
        aim = f"an {goal} at least {sizing.POWER:.0%} of the time, and no effect at most"
        print(f"\nThe smallest designs that pass {aim} {sizing.FALSE_PASS_RATE:.0%}:")
        for size in enough:
            print(f"  {size.prompts} prompts x {size.seeds} seeds: {size.images:,} {plan.outputs_noun}")
        if not enough:
            print(f"  none, up to {max(sizing.PROMPT_COUNTS)} prompts. The table shows which verdict comes instead.")
    origin = f"calibration scores from {scores.path}" if scores else "no calibration scores"
    origin += ", and the noise that the screen saw" * bool(screened)
    print(f"\nAssumptions ({origin}). Change one with --assume NAME=VALUE.")
    print(*display.assumption_lines(plan, assumed), f"\nThe curve is in {plot}", sep="\n")
