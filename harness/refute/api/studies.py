"""Run a sealed study of any kind."""

from refute.base.errors import Awaiting
from refute.compute.session import Session
from refute.plan.schema import Plan
from refute.plan.sealing import SealedPlan
from refute.rating import study as rating
from refute.rating.custody import Custody
from refute.receipts.runs import StudyResult
from refute.study import run


def run_study(sealed: SealedPlan, session: Session) -> StudyResult:
    if isinstance(sealed.plan, Plan):
        return run.run_study(sealed, session)
    if session.settings.rehearse:
        raise Awaiting("not rehearsed\nA human check runs no model. Run it without --refute-rehearse.")
    return rating.run_study(Custody(sealed, session.settings.artifacts))
