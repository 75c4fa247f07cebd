"""Run a sealed study of any kind."""

import traceback
from collections.abc import Callable, Sequence

from refute.base.errors import Awaiting, RefuteError
from refute.compute.session import Session
from refute.plan.schema import Plan
from refute.plan.sealing import SealedPlan, follow_ups
from refute.rating import study as rating
from refute.rating.custody import Custody
from refute.receipts.runs import StudyResult
from refute.study import run, stops


def require_needed(
    sealed: SealedPlan, selected: Sequence[SealedPlan], result_of: Callable[[SealedPlan], object]
) -> None:
    """A crop study needs every arm, which would undo the early stop of the study that has already failed its claim."""
    for other in (other for other in selected if other.root == sealed.root and other.spares == sealed.study):
        if isinstance(result := result_of(other), StudyResult) and result.judgement.stopped_early:
            raise Awaiting(
                f"not needed\n{other.study} stopped early, and has failed the claim. "
                "To measure crops all the same, run this study by itself."
            )


def run_study(sealed: SealedPlan, session: Session, selected: Sequence[SealedPlan]) -> StudyResult:
    """If it stops before any test output, one of the `selected` studies may take its place."""
    artifacts, rehearse = session.settings.artifacts, session.settings.rehearse
    if not isinstance(sealed.plan, Plan):
        if rehearse:
            raise Awaiting("not rehearsed\nA human check runs no model. Run it without --refute-rehearse.")
        return rating.run_study(Custody(sealed, artifacts))
    try:
        return run.run_study(sealed, session)
    except Exception as error:
        if rehearse or not stops.is_untested(sealed, artifacts):
            raise
        stops.note_stop(sealed, artifacts)
        if any(stops.gives_way(sealed, error, heir, artifacts) for heir in follow_ups(sealed, selected)):
            return stops.stopped_result(error)
        error.add_note(
            f"No test output was made. If the plan must change, `refute seal {sealed.study} --amend NAME` "
            "starts an amendment that takes this study's place."
        )
        raise


def problem_of(error: Exception) -> str:
    """Why a study that raised has no verdict."""
    if isinstance(error, OSError):
        problem = f"{error}. Finished work is stored: mend that and run the same command again."
    elif isinstance(error, RefuteError):
        problem = str(error)
    else:
        return f"The experiment raised an error.\n{''.join(traceback.format_exception(error))}"
    return "\n".join([problem, *getattr(error, "__notes__", ())])
