import io
import math
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from refute.base.errors import PlanError
from refute.cli._options import Artifacts, Device, Models

# Screening makes thousands of images that no receipt needs, so they are kept apart from the store.
FOLDER = "_screen"
CAUTION = (
    "Picking the best of many inflates its effect, and all but ensures that it outranks random controls.\n"
    "Only a sealed study, on prompts that were not used here, gives a verdict."
)


def screen(
    name: Annotated[
        str, typer.Argument(metavar="CLAIM[/STUDY]", help="Its plan need not be sealed, or name a feature.")
    ],
    features: Annotated[
        str | None, typer.Option(metavar="LIST", help="Such as 3,17,100-199. Default: all that ever fire.")
    ] = None,
    strength: Annotated[float | None, typer.Option(help="In median patch norms. Default: as the plan says.")] = None,
    top: Annotated[int, typer.Option(min=1, max=200, help="How many features reach the final.")] = 10,
    artifacts: Artifacts = None,
    models: Models = None,
    device: Device = None,
    ray: Annotated[
        str | None, typer.Option("--refute-ray", "--ray", metavar="ADDRESS", help="Do the work on this Ray cluster.")
    ] = None,
) -> None:
    """Rank features for a claim's text pair, on its calibration prompts only. Exploratory: there is no verdict."""
    from refute.authoring import screening
    from refute.authoring.pinning import relative
    from refute.authoring.selection import named_studies
    from refute.base import project
    from refute.base.files import write_atomically
    from refute.compute.session import Session
    from refute.compute.settings import Settings
    from refute.plan.reading import read_plan
    from refute.plan.schema import Plan

    root, study = min(named_studies(name), key=lambda named: not named[1].endswith("/main"))
    plan = read_plan(root, study, draft=True).plan
    if not (isinstance(plan, Plan) and plan.featurizer):
        raise PlanError(f"{study} steers no model, so it has no features to screen")
    if strength is not None and not (strength and math.isfinite(strength)):
        raise PlanError(f"--strength {strength}: give a finite number other than 0")
    chosen = None if features is None else _features(features, plan.featurizer.features)
    artifacts = project.artifacts_folder(root, artifacts)
    settings = Settings(artifacts / FOLDER, device or ("cuda" if plan.needs_gpu else "cpu"), models, ray=ray)
    with Session(settings, root) as session:
        ranking = screening.screen(
            session,
            plan,
            features=chosen,
            strength=strength,
            finalists=top,
            say=lambda line: print(line, file=sys.stderr),
        )
        ranking.contact_sheet(session.store, top).save(sheet := io.BytesIO(), "PNG")
    claim, study_name = project.split_study(study)
    table = artifacts / claim / f"screen_{study_name}.csv"
    write_atomically(table, ranking.table())
    write_atomically(table.with_suffix(".png"), sheet.getvalue())

    print(f"{study}: EXPLORATORY ranking of {len(ranking.trials):,} features, on calibration prompts")
    print(f"  towards {plan.measure.positive!r}\n  from    {plan.measure.negative!r}\n")
    print("  feature  strength  effect  pairs up  subject drop")
    for trial in ranking.trials[: ranking.finalists]:
        up = f"{sum(change > 0 for change in trial.changes)}/{len(trial.changes)}"
        flags = "  loses the subject" * (not trial.keeps_subject(plan.rules.max_subject_drop))
        flags += "  never fires on reference.prompts" * (ranking.densities.get(trial.feature) == 0)
        print(f"{trial.feature:9}{trial.strength:10.3g}{trial.effect:8.2f}{up:>10}{trial.subject_drop:14.2f}{flags}")
    here = Path.cwd()
    print(f"\n{CAUTION}\nLook at {relative(table.with_suffix('.png'), here)} before you choose.")
    print(f"Every feature is in {relative(table, here)}. {relative(settings.artifacts, here)}/ may be deleted.")


def _features(text: str, count: int) -> list[int]:
    chosen: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,12})\s*(?:-\s*([0-9]{1,12})\s*)?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < count:
            raise PlanError(f"--features: {part!r} is not a feature, or a range of them, within 0-{count - 1}")
        chosen.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(chosen)
