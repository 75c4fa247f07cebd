"""Take in raters' answers, and replace a rater. Either happens whole or not at all."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from refute.base.errors import RefuteError, SealError, TableError
from refute.base.files import now
from refute.plan.deviations import Deviation, record_deviation
from refute.plan.human import REPLACED, REPLACEMENT, replacements, roster, same_name
from refute.rating import study
from refute.rating.custody import Custody
from refute.rating.dossier import Dossier, check_choices, raters
from refute.rating.formats import Answers, Received, Superseded
from refute.rating.key import human_plan
from refute.rating.mail import read_answers
from refute.receipts.runs import StudyResult


def score(
    custody: Custody, paths: Sequence[Path], *, scripted: bool = False, tell: Callable[[str], None] = lambda _: None
) -> StudyResult:
    """People's answers are recorded for good, and `tell` hears what became of each file.

    A script's answers are scored at once, with those of earlier calls, and take no rater's place.
    """
    if paths:
        with custody.lock():
            before = _packed(custody)
            given = _read_all(paths, before, scripted)
            if any(answers.scripted for answers in given.values()):
                trial = _trial(before, custody.scripted_answers(before.register), given)
                custody.keep(replace(trial, answers=()))
                custody.keep_scripted(trial)
                return study.result(trial)
            after = _receive_all(before, given)
            custody.keep(after)
        for path, answers in given.items():
            tell(_outcome(path, answers, before, after))
    return study.run_study(custody)


def _packed(custody: Custody) -> Dossier:
    human_plan(custody.sealed)
    if register := custody.register():
        return custody.open(register)
    raise SealError(
        f"{custody.sealed.study} has no sealed key in {custody.register_path}, so these answers are "
        "for another packet. Its own is made by `refute rate pack`."
    )


def _read_all(paths: Sequence[Path], dossier: Dossier, scripted: bool) -> dict[Path, Answers]:
    given, problems = {}, []
    for path in paths:
        try:
            given[path] = _read(path, dossier, scripted)
        except RefuteError as error:
            problems.append(str(error))
    if problems:
        raise TableError("\n".join([*problems, "No answers were recorded."]))
    return given


def _read(path: Path, dossier: Dossier, scripted: bool) -> Answers:
    answers = read_answers(path)
    check_choices(answers, dossier.key, path)
    due = raters(dossier.sealed)
    # One who was replaced after declaring what they had seen may be handed in again with the rest.
    known = {same_name(rater): rater for rater in [*due, *dossier.register.answers]}
    # Mail may have wrapped a line at a space in the name.
    known = {name.replace(" ", ""): rater for name, rater in known.items()} | known
    name = same_name(answers.rater)
    if not (rater := known.get(name) or known.get(name.replace(" ", ""))):
        raise TableError(f"{path}: {answers.rater} is not among the raters, who are {', '.join(due)}")
    return answers.model_copy(update={"rater": rater, "scripted": scripted or answers.scripted})


def _uncorrected(given: dict[Path, Answers]) -> dict[Path, Answers]:
    return {path: one for path, one in given.items() if not any(other.corrects(one) for other in given.values())}


def _receive_all(dossier: Dossier, given: dict[Path, Answers]) -> Dossier:
    """Corrections come first, so that the order of the files does not matter."""
    superseded = {entry.sha256 for entry in dossier.register.superseded}
    new = {
        path: answers
        for path, answers in _uncorrected(given).items()
        if answers.digest() not in superseded
        and not any(one.sitting() == answers.sitting() and one.corrects(answers) for one in dossier.answers)
    }
    # Once the result is known, a correction could be a way to undo it.
    scored = not study.still_due(dossier.sealed, dossier.register)
    for path, answers in new.items():
        for earlier in filter(answers.corrects, dossier.answers):
            if scored:
                declared = "".join(f", and says that {answers.rater} {seen.phrase}" for seen in answers.seen)
                raise TableError(
                    f"{path} corrects {earlier.rater}'s file{declared}. The study has been scored, so that file "
                    f"stands. Put the correction on record with `refute seal {dossier.sealed.study} --deviation`."
                )
            dossier = _supersede(dossier, earlier)
    for path, answers in new.items():
        dossier = _receive(dossier, answers, path)
    return dossier


def _supersede(dossier: Dossier, earlier: Answers) -> Dossier:
    received = dict(dossier.register.answers)
    entry = Superseded(rater=earlier.rater, **dict(received.pop(earlier.rater)))
    update = {"answers": received, "superseded": [*dossier.register.superseded, entry]}
    kept = tuple(answers for answers in dossier.answers if answers != earlier)
    return replace(dossier, register=dossier.register.model_copy(update=update), answers=kept)


def _receive(dossier: Dossier, answers: Answers, path: Path) -> Dossier:
    register, sitting = dossier.register, answers.sitting()
    if earlier := register.answers.get(answers.rater):
        if earlier.sha256 == answers.digest():
            return dossier
        raise TableError(
            f"{path}: {answers.rater} has already given other answers. The first ones stand. "
            "Whoever picked the wrong name can correct it on the page, under Edit details, and save again."
        )
    if sitting in register.scripted_sittings:
        raise TableError(f"{path}: these answers were scored as a script's, so they are not {answers.rater}'s")
    for rater, entry in register.answers.items():
        # A sitting that does not count may be on record under two names, if it was moved.
        if entry.sitting == sitting and (entry.blind or answers.blind):
            raise TableError(f"{path}: {answers.rater}'s answers are a copy of {rater}'s")
    entry = Received(sha256=answers.digest(), sitting=sitting, blind=answers.blind, received_at=now())
    register = register.model_copy(update={"answers": register.answers | {answers.rater: entry}})
    return replace(dossier, register=register, answers=(*dossier.answers, answers))


def _outcome(path: Path, answers: Answers, before: Dossier, after: Dossier) -> str:
    if answers not in after.answers:
        return f"Left out {path}: another file corrects it."
    corrected = [f"{one.rater}'s earlier file" for one in before.answers if answers.corrects(one)]
    return f"Recorded {path}, in place of {' and '.join(corrected)}." if corrected else f"Recorded {path}."


def _trial(dossier: Dossier, earlier: Sequence[Answers], given: dict[Path, Answers]) -> Dossier:
    """A script may be run again, so a rater's new answers replace those of an earlier call."""
    for path, answers in given.items():
        if not answers.scripted:
            raise TableError(f"{path}: a person's answers cannot be scored together with a script's")
        if dossier.answers:
            raise TableError(f"{path}: these answers are scripted, and people's are already on record")
        if not answers.blind:
            raise TableError(f"{path}: {answers.rater} declared labelled images, so there is nothing to score")
    new = _uncorrected(given)
    unchanged = set(raters(dossier.sealed)) - {answers.rater for answers in new.values()}
    by_rater = {
        one.rater: one
        for one in earlier
        if one.rater in unchanged and not any(answers.corrects(one) for answers in new.values())
    }
    for path, answers in new.items():
        if by_rater.setdefault(answers.rater, answers) != answers:
            raise TableError(f"{path}: another of these files has other answers from {answers.rater}")
        for rater, other in by_rater.items():
            if rater != answers.rater and other.sitting() == answers.sitting():
                raise TableError(f"{path}: {answers.rater}'s answers are a copy of {rater}'s")
    sittings = {*dossier.register.scripted_sittings, *(answers.sitting() for answers in by_rater.values())}
    register = dossier.register.model_copy(update={"scripted_sittings": sorted(sittings)})
    return replace(dossier, register=register, answers=tuple(by_rater.values()))


def replace_rater(custody: Custody, old: str, new: str, *, why: str, seen: str) -> Deviation:
    sealed = custody.sealed
    old = {same_name(rater): rater for rater in raters(sealed)}.get(same_name(old), old)
    if not same_name(new) or not new.isprintable() or not why.strip() or not seen.strip():
        raise SealError("a replacement gives the new rater's name, why (--why) and what had been seen (--seen)")
    roster(human_plan(sealed), [*replacements(sealed.deviations), (old, new)])
    with custody.lock():
        register = custody.register()
        if register and old in register.answers and register.answers[old].blind:
            raise SealError(
                f"{old} has answered blind, and those answers stand. To hear other raters, seal an amendment."
            )
        details = {REPLACED: old, REPLACEMENT: new}
        what = f"{new} replaces {old} as a rater: {why}"
        return record_deviation(sealed.root, sealed.study, sealed.seal.sha256, what, seen, details)
