"""Take in raters' answers, and replace a rater. Either happens whole or not at all."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from refute.base.errors import RefuteError, SealError, TableError
from refute.base.files import now
from refute.plan.deviations import Deviation, record_deviation
from refute.plan.human import REPLACED, REPLACEMENT, replacements, roster, same_name
from refute.rating import study
from refute.rating.custody import Custody
from refute.rating.dossier import Dossier, check_choices, raters
from refute.rating.formats import Answers, Received
from refute.rating.key import human_plan
from refute.receipts.runs import StudyResult


def score(custody: Custody, paths: Sequence[Path], *, scripted: bool = False) -> StudyResult:
    """People's answers are kept for good. A script's are scored once, and take no rater's place."""
    if paths:
        with custody.lock():
            dossier = _packed(custody)
            given = _read_all(paths, dossier, scripted)
            if any(answers.scripted for answers in given.values()):
                trial = _trial(dossier, given)
                custody.keep(replace(trial, answers=()))
                return study.result(trial)
            for path, answers in given.items():
                dossier = _receive(dossier, answers, path)
            custody.keep(dossier)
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
    answers = Answers.read(path, TableError)
    check_choices(answers, dossier.key, path)
    due = raters(dossier.sealed)
    # One who was replaced after declaring what they had seen may be handed in again with the rest.
    known = {same_name(rater): rater for rater in [*due, *dossier.register.answers]}
    if same_name(answers.rater) not in known:
        raise TableError(f"{path}: {answers.rater} is not among the raters, who are {', '.join(due)}")
    update = {"rater": known[same_name(answers.rater)], "scripted": scripted or answers.scripted}
    return answers.model_copy(update=update)


def _receive(dossier: Dossier, answers: Answers, path: Path) -> Dossier:
    register, sitting = dossier.register, answers.sitting()
    if earlier := register.answers.get(answers.rater):
        if earlier.sha256 == answers.digest():
            return dossier
        raise TableError(f"{path}: {answers.rater} has already given other answers. The first ones stand.")
    if sitting in register.scripted_sittings:
        raise TableError(f"{path}: these answers were scored as a script's, so they are not {answers.rater}'s")
    for rater, entry in register.answers.items():
        if entry.sitting == sitting:
            raise TableError(f"{path}: {answers.rater}'s answers are a copy of {rater}'s")
    entry = Received(sha256=answers.digest(), sitting=sitting, blind=answers.blind, received_at=now())
    register = register.model_copy(update={"answers": register.answers | {answers.rater: entry}})
    return replace(dossier, register=register, answers=(*dossier.answers, answers))


def _trial(dossier: Dossier, given: dict[Path, Answers]) -> Dossier:
    by_rater: dict[str, Answers] = {}
    for path, answers in given.items():
        if not answers.scripted:
            raise TableError(f"{path}: a person's answers cannot be scored together with a script's")
        if dossier.answers:
            raise TableError(f"{path}: these answers are scripted, and people's are already on record")
        if not answers.blind:
            raise TableError(f"{path}: {answers.rater} declared labelled images, so there is nothing to score")
        if by_rater.setdefault(answers.rater, answers) != answers:
            raise TableError(f"{path}: another of these files has other answers from {answers.rater}")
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
