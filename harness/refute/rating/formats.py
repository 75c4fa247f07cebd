"""The key, a rater's answers, and the register that seals both."""

from enum import StrEnum
from typing import Literal

from pydantic import AwareDatetime, Field, StrictBool

from refute.base.files import json_digest, sha256
from refute.base.records import Record, Sha256
from refute.plan.base import Text

Side = Literal["left", "right"]
SIDES: tuple[Side, Side] = ("left", "right")


class Hashed(Record):
    """Its hash is that of its contents, however an editor or a mail program has laid the file out."""

    def digest(self) -> str:
        return sha256(self.to_bytes())


class Pair(Record):
    prompt: str
    seed: int
    # The images, by their hashes in the store.
    left: Sha256
    right: Sha256
    # None for a catch pair, which shows one image twice.
    steered: Side | None


class Key(Hashed):
    format: Literal[1] = 1
    study: str
    plan: Sha256
    # The run that made the images, and the hash of its receipt.
    run: str
    receipt: Sha256
    # Without it, a small key could be found from its hash by trying every shuffle.
    secret: str
    # In the order shown.
    pairs: list[Pair]


class Seen(StrEnum):
    LABELLED_IMAGES = "labelled_images"
    REPORT = "report"
    RESULTS = "results"
    EARLIER_RATING = "earlier_rating"
    # Set by the page: a later sitting under this name, in the same browser, declared labelled images or the report.
    DISPUTED = "disputed"

    @property
    def unblinds(self) -> bool:
        # The report shows labelled images.
        return self in (Seen.LABELLED_IMAGES, Seen.REPORT)

    @property
    def phrase(self) -> str:
        return {
            Seen.LABELLED_IMAGES: "had seen labelled images",
            Seen.REPORT: "had seen the report",
            Seen.RESULTS: "had heard the results",
            Seen.EARLIER_RATING: "had rated these images before",
            Seen.DISPUTED: "had labelled images declared under their name in another sitting",
        }[self]


class Choice(Record):
    # Counted from 1.
    pair: int
    side: Side
    seen_before: StrictBool


class Answers(Hashed):
    format: Literal[1] = 1
    # The key's hash. The rater has held it, so the key cannot have been changed to suit the answers.
    packet: Sha256
    rater: Text
    scripted: StrictBool
    # Empty if the rater declared that they had seen nothing.
    seen: list[Seen]
    started_at: AwareDatetime
    choices: list[Choice]
    # Counts corrections of the name or the declaration after saving. Left out at 0, so older files keep their hashes.
    revision: int = Field(default=0, ge=0, exclude_if=lambda revision: not revision)

    @property
    def blind(self) -> bool:
        return not any(seen.unblinds for seen in self.seen)

    def sitting(self) -> str:
        """The same for every copy of one sitting's answers, whoever is said to have given them."""
        return json_digest(self.model_dump(mode="json", include={"started_at", "choices"}))

    def corrects(self, other: "Answers") -> bool:
        """Whether this file takes the other's place. A correction changes no choice and drops no declaration."""
        same_sitting = self.started_at == other.started_at and self.choices == other.choices
        if self.rater == other.rater and set(self.seen) > set(other.seen):
            return same_sitting or not self.blind
        # A declaration of labelled images stays with the name that it was recorded under.
        may_move = other.blind or self.rater == other.rater
        return same_sitting and may_move and self.revision > other.revision and set(self.seen) >= set(other.seen)


class Trial(Record):
    """The scripted answers so far: the latest of each rater."""

    format: Literal[1] = 1
    answers: list[Answers] = []


class Received(Record):
    sha256: Sha256
    sitting: Sha256
    blind: bool
    received_at: AwareDatetime


class Superseded(Received):
    rater: Text


class Register(Record):
    """Kept beside the plan. It holds only hashes, so it can be published while raters are at work."""

    format: Literal[1] = 1
    study: str
    plan: Sha256
    key: Sha256
    sealed_at: AwareDatetime
    # By rater. The first choices stand.
    answers: dict[str, Received] = {}
    scripted_sittings: list[Sha256] = []
    # Files that a correction replaced. Left out when empty, so older registers keep their hashes.
    superseded: list[Superseded] = Field(default=[], exclude_if=lambda superseded: not superseded)
