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
MOST_NEURONS = 1_000_000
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
    strength: Annotated[
        float | None, typer.Option(help="In the site's median norms. Default: as the plan says.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, max=200, help="How many features reach the final.")] = 10,
    artifacts: Artifacts = None,
    models: Models = None,
    device: Device = None,
    ray: Annotated[
        str | None, typer.Option("--refute-ray", "--ray", metavar="ADDRESS", help="Do the work on this Ray cluster.")
    ] = None,
) -> None:
    """Rank features, heads or neurons by a claim's measure, on its calibration prompts. There is no verdict."""
    from refute.authoring import screen_results, screening
    from refute.authoring.pinning import relative
    from refute.authoring.screen_noise import screen_noise
    from refute.authoring.selection import named_studies
    from refute.base import project
    from refute.base.files import ignore_in_git, write_without_loss
    from refute.compute.session import Session
    from refute.compute.settings import Settings
    from refute.plan.reading import read_plan
    from refute.plan.schema import ControlKind, Plan
    from refute.power.screen import save_noise
    from refute.receipts.runs import require_outside_runs

    root, study = named_studies(name)[0]
    plan = read_plan(root, study, draft=True).plan
    if not (isinstance(plan, Plan) and plan.intervention):
        raise PlanError(f"{study} steers no model, so it has no features to screen")
    if not plan.calibration:
        raise PlanError(f"{study} has no [calibration], whose prompts are the only ones that a screen may use. Add it.")
    if strength is not None and not plan.intervention.has_strength:
        raise PlanError(f"--strength: {plan.intervention.noun} has none")
    if plan.intervention.features:
        raise PlanError(f"{study} claims a set, and a screen ranks features one at a time. Screen a claim with no set.")
    if features is not None and plan.intervention.site == "heads":
        raise PlanError("--features: a screen of heads tries every head. Leave it out.")
    if strength is not None and not (strength and math.isfinite(strength)):
        raise PlanError(f"--strength {strength}: give a finite number other than 0")
    count = (
        plan.featurizer.features if plan.featurizer else MOST_NEURONS if plan.control_kind is ControlKind.UNITS else 1
    )
    chosen = None if features is None else _features(features, count)
    artifacts = project.artifacts_folder(root, artifacts)
    claim, study_name = project.split_study(study)
    for folder in (FOLDER, claim):
        require_outside_runs(artifacts / folder)
    ignore_in_git(artifacts / FOLDER)
    settings = Settings(artifacts / FOLDER, device or "cpu", models, ray=ray)
    with Session(settings if device else settings.suiting(plan), root) as session:
        ranking = screening.screen(
            session,
            plan,
            chosen=chosen,
            strength=strength,
            finalists=top,
            say=lambda line: print(line, file=sys.stderr),
        )
        suffix, sheet = screen_results.sheet(ranking, plan, session.store)
    table = write_without_loss(artifacts / claim / f"screen_{study_name}.csv", screen_results.table(ranking))
    sheet_path = write_without_loss(table.with_suffix(suffix), sheet)
    if noise := screen_noise(ranking, plan):
        save_noise(artifacts / claim, plan, noise)

    print(
        f"{study}: EXPLORATORY ranking of {len({one.arm for one in ranking.trials}):,} features, on calibration prompts"
    )
    if plan.measure:
        print(f"  towards {plan.measure.positive!r}\n  from    {plan.measure.negative!r}")
    print("", *screen_results.lines(ranking, plan), sep="\n")
    here = Path.cwd()
    print(f"\n{CAUTION}\nLook at {relative(sheet_path, here)} before you choose.")
    print(f"Every feature is in {relative(table, here)}. {relative(settings.artifacts, here)}/ may be deleted.")


def _features(text: str, count: int) -> list[int]:
    chosen: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,12})\s*(?:-\s*([0-9]{1,12})\s*)?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < count:
            raise PlanError(f"--features: {part!r} is not a feature, or a range of them, within 0-{count - 1}")
        chosen.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(chosen)
