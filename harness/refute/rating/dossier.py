"""The key, the answers and the register of one human check, each checked against the others."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from refute.base.errors import SealError, TableError
from refute.plan.human import replacements, roster
from refute.plan.sealing import SealedPlan
from refute.rating.formats import Answers, Key, Register
from refute.rating.key import Source, fits, human_plan

KEY = "key.json"
REGISTER = "register.json"
ANSWERS = "answers"
SOURCE = "source"
LISTED_PAIRS = 5


def raters(sealed: SealedPlan) -> list[str]:
    return roster(human_plan(sealed), replacements(sealed.deviations))


def answers_name(digest: str) -> str:
    return f"{ANSWERS}/{digest[:16]}.json"


def read_register(path: Path, sealed: SealedPlan) -> Register:
    register = Register.read(path, SealError)
    if (register.study, register.plan) != (sealed.study, sealed.seal.sha256):
        raise SealError(f"{path} seals the key of another plan. Restore the plan that it was packed under.")
    return register


def check_choices(answers: Answers, key: Key, path: Path) -> None:
    if answers.packet != key.digest():
        raise TableError(
            f"{path}: {answers.rater} rated packet {answers.packet[:8]}, "
            f"but the packet of {key.study} is {key.digest()[:8]}"
        )
    # The page spares a rater who will not count.
    if not answers.blind and not answers.choices:
        return
    given, due = [choice.pair for choice in answers.choices], range(1, len(key.pairs) + 1)
    if missing := sorted(set(due) - set(given)):
        listed = ", ".join(map(str, missing[:LISTED_PAIRS])) + (", ..." if missing[LISTED_PAIRS:] else "")
        raise TableError(
            f"{path}: {answers.rater} left {len(missing)} of {len(due)} pairs unanswered ({listed}). "
            "Ask them to finish, and to save their answers again."
        )
    if given != list(due):
        raise TableError(f"{path}: {answers.rater}'s answers must list pairs 1 to {len(due)}, once each")


@dataclass(frozen=True)
class Dossier:
    sealed: SealedPlan
    register: Register
    key: Key
    source: Source
    answers: tuple[Answers, ...]

    @classmethod
    def read(cls, folder: Path, sealed: SealedPlan, register: Register) -> Self:
        """From the private folder or from a run folder, with the answers that people gave."""
        key = Key.read(folder / KEY, SealError)
        if key.digest() != register.key:
            raise SealError(f"{folder / KEY} changed after it was sealed. Restore it.")
        source = Source.read(folder / SOURCE, sealed)
        if not fits(key, sealed, source):
            raise SealError(f"{folder / KEY} does not hold the plan's pairs as their run labels them")
        received = []
        for rater, entry in register.answers.items():
            path = folder / answers_name(entry.sha256)
            answers = Answers.read(path, SealError)
            if (answers.digest(), answers.rater, answers.blind) != (entry.sha256, rater, entry.blind):
                raise SealError(f"{path}: {rater}'s answers changed after they were received. Restore them.")
            check_choices(answers, key, path)
            received.append(answers)
        return cls(sealed, register, key, source, tuple(received))

    def private_files(self) -> dict[str, bytes]:
        sources = {f"{SOURCE}/{name}": data for name, data in self.source.files.items()}
        return {KEY: self.key.to_bytes()} | sources | answer_files(self.answers)


def answer_files(answers: Iterable[Answers]) -> dict[str, bytes]:
    return {answers_name(one.digest()): one.to_bytes() for one in answers}
