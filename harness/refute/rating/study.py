"""Score a human check once all of its raters have answered, and again from its run folder."""

from dataclasses import replace
from pathlib import Path

from refute.base.errors import Awaiting, ReceiptError, SealError
from refute.plan.sealing import SealedPlan
from refute.rating.custody import Custody
from refute.rating.dossier import ANSWERS, REGISTER, Dossier, check_choices, raters, read_register
from refute.rating.formats import Answers, Register
from refute.rating.judge import figures, judge
from refute.rating.key import rated_pairs, rated_study
from refute.receipts.runs import StudyResult

AWAITING = "awaiting raters"


def run_study(custody: Custody) -> StudyResult:
    sealed = custody.sealed
    rated_pairs(sealed)
    register = custody.register()
    if register is None:
        raise Awaiting(
            f"{AWAITING}\nOnce {rated_study(sealed).study} has run, `refute rate pack {sealed.study}` "
            f"makes the packet for {', '.join(raters(sealed))}."
        )
    # No figure is shown before the last answers, so that nobody can stop when it looks good.
    if advice := still_due(sealed, register):
        raise Awaiting("\n".join([AWAITING, *advice]))
    return result(custody.open(register))


def still_due(sealed: SealedPlan, register: Register) -> list[str]:
    """What has to happen before the study can be scored, as advice."""
    due = raters(sealed)
    if dropped := [rater for rater, entry in register.answers.items() if entry.blind and rater not in due]:
        raise SealError(f"{dropped[0]} answered blind and was then replaced. Blind answers always count.")
    advice = [
        f"{rater} had seen labelled images, and does not count. Name another with `refute rate replace`."
        for rater in due
        if rater in register.answers and not register.answers[rater].blind
    ]
    if missing := [rater for rater in due if rater not in register.answers]:
        advice.append(
            f"No answers yet from {', '.join(missing)}. "
            f"When they come, run `refute rate score {sealed.study} ANSWERS.json`."
        )
    return advice


def result(dossier: Dossier) -> StudyResult:
    files = dossier.private_files() | {REGISTER: dossier.register.to_bytes()}
    texts = {name: data.decode() for name, data in files.items()}
    # After a script, people have yet to rate under the same key.
    scripted = any(answers.scripted for answers in dossier.answers)
    return StudyResult(judge(dossier), figures(dossier), evidence=None, files=texts, secret=scripted)


def rejudge(run: Path, sealed: SealedPlan) -> StudyResult:
    register = read_register(run / REGISTER, sealed)
    dossier = Dossier.read(run, sealed, register)
    if register.answers:
        if advice := still_due(sealed, register):
            raise ReceiptError(f"{run} was scored before all of its raters had answered. {advice[0]}")
        return result(dossier)
    scripted = []
    for path in sorted((run / ANSWERS).glob("*.json")):
        scripted.append(answers := Answers.read(path, ReceiptError))
        check_choices(answers, dossier.key, path)
    if not scripted or not all(one.scripted and one.blind for one in scripted):
        raise ReceiptError(f"{run / REGISTER} lists no answers from people")
    return result(replace(dossier, answers=tuple(scripted)))
