from pathlib import Path
from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    app.command()(verify)


def verify(
    path: Annotated[Path, typer.Argument(help="A run folder, or its receipt.json.")],
    run_plan_code: Annotated[bool, typer.Option("--run-plan-code", help="Run the plan's own rules.")] = False,
) -> None:
    """Recheck a run's hashes and recompute its verdict. Exits 0 if it is intact, whatever the verdict."""
    from refute.receipts.verify import verify_run
    from refute.store import Store

    run = (path.parent if path.is_file() else path).resolve()
    result = verify_run(run, store=Store.of(run.parent.parent.parent), run_plan_code=run_plan_code)
    print(f"{result.receipt.study}: {'NOT INTACT' if result.problems else 'intact'}")
    for label, lines in [
        ("problem", result.problems),
        ("checked", result.checked),
        ("absent", result.absent),
    ]:
        for line in lines:
            print(f"  {label}: {line}")
    raise typer.Exit(1 if result.problems else 0)
