from typing import Annotated

import typer

from refute.cli._options import Study


def register(app: typer.Typer) -> None:
    app.command()(seal)


def seal(
    study: Study,
    deviation: Annotated[str | None, typer.Option(help="Record this departure from the sealed plan.")] = None,
    seen: Annotated[str, typer.Option(help="What had been seen when the change was made.")] = "",
) -> None:
    """Fix a plan by its hash and the time, or record a deviation from a sealed one."""
    from refute import project
    from refute.plan.deviations import record_deviation
    from refute.plan.sealing import open_sealed, seal_plan

    root, study = project.locate_study(study)
    if deviation is not None:
        recorded = record_deviation(root, study, open_sealed(root, study).seal.sha256, deviation, seen)
        print(
            f"{study}: deviation recorded {recorded.recorded_at:%Y-%m-%d %H:%M:%S} UTC\nsha256 {recorded.sha256}"
        )
        return
    sealed = seal_plan(root, study).seal
    print(f"{study}: sealed {sealed.sealed_at:%Y-%m-%d %H:%M:%S} UTC\nsha256 {sealed.sha256}")
