from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from refute.cli._options import Artifacts, Device, Models, Stock
from refute.cli.verify import Evidence, RunPlanCode


def reproduce(
    path: Evidence,
    pairs: Annotated[int, typer.Option(min=1, help="How many (prompt, seed) pairs to remake, in every arm.")] = 8,
    sample_seed: Annotated[int | None, typer.Option(help="Repeat a sample. Default: a new one each time.")] = None,
    pair: Annotated[list[str] | None, typer.Option(metavar="PROMPT:SEED", help="Remake this pair instead.")] = None,
    device: Device = None,
    models: Models = None,
    stock: Stock = False,
    run_plan_code: RunPlanCode = False,
    artifacts: Artifacts = None,
) -> None:
    """Remake and rescore a sample of each study here. Exits 0 if it agrees, 1 if it differs, 10 if in doubt."""
    import secrets

    from refute.api.verifying import open_evidence
    from refute.base import project
    from refute.base.errors import PlanError
    from refute.reproduce import sample
    from refute.verdict import Verdict, gravest
    from refute.verification.summary import printable

    root = Path.cwd()
    with suppress(PlanError):
        root = project.find_root(root)
    choice = sample.Choice(pairs, secrets.randbits(32) if sample_seed is None else sample_seed, pair or ())
    repeat, outcomes = [] if pair else [f"Repeat this sample with --sample-seed {choice.seed}."], []
    with open_evidence(path, artifacts) as runs:
        admitted, left_out, lacks_a_run = sample.admit(runs, choice, run_plan_code=run_plan_code)
        for one in admitted:
            result = sample.reproduce(one, runs.store, choice, root, device=device, models=models, stock=stock)
            if result.differs:
                outcome, verdict = "NOT REPRODUCED", Verdict.FAIL
            elif result.doubts:
                outcome, verdict = "nothing is out of tolerance, but the run is IN DOUBT", Verdict.INCONCLUSIVE
            else:
                outcome, verdict = "the sample is reproduced", Verdict.PASS
            details = [*map(str, result.comparisons), *result.doubts, *result.notes, *repeat]
            print(*map(printable, [f"{result.study}: {outcome}", *(f"  {line}" for line in details)]), sep="\n")
            outcomes.append(verdict)
    for line in left_out:
        print(printable(line))
    if lacks_a_run and gravest(outcomes) is Verdict.PASS:
        outcomes.append(Verdict.NO_VERDICT)
    raise typer.Exit(gravest(outcomes).exit_code)
