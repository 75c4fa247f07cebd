"""A claim's one answer, from all of its sealed studies. The terminal, JUnit, the pages and `verify` all give this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from refute.plan.sealing import SealedPlan
from refute.rules.effects import Effect
from refute.rules.reasons import listing
from refute.verdict import Judgement, Verdict, gravest

INCOMPLETE = "INCOMPLETE"
NOT_RUN, AWAITING = "not run", "awaiting raters"


@dataclass(frozen=True)
class Contribution:
    """What one study brings to its claim's answer."""

    study: str
    # None while the study is open.
    verdict: Verdict | None
    # For an open study, a phrase such as NOT_RUN.
    reason: str
    effect: Effect | None = None
    # An amendment has taken its place.
    set_aside: bool = False
    # The study that its early FAIL has made needless.
    spares: str | None = None

    @classmethod
    def of(
        cls, sealed: SealedPlan, judgement: Judgement, figures: Mapping[str, Any], *, set_aside: bool = False
    ) -> Self:
        if figures.get("scripted"):
            return cls(sealed.study, None, AWAITING)
        effect = next(iter(Effect.all_of(sealed.plan, judgement, figures)), None)
        spares = sealed.spares if judgement.stopped_early else None
        return cls(sealed.study, judgement.verdict, judgement.reason, effect, set_aside, spares)

    @property
    def name(self) -> str:
        return self.study.rpartition("/")[2]


@dataclass(frozen=True)
class Answer:
    claim: str
    # The gravest among the studies that have one and count. It sets pytest's exit code.
    verdict: Verdict
    # The verdict; or INCOMPLETE, if nothing speaks against the claim but a study is still open.
    status: str
    reason: str
    # The studies that have not run, or await raters.
    open: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.claim}: {self.status}. {self.reason}"


def answer(claim: str, studies: Sequence[Contribution]) -> Answer:
    """`studies` are in their order of seniority."""
    spared = {one.spares for one in studies}
    judged = [one for one in studies if one.verdict and not one.set_aside]
    waiting = [one for one in studies if not one.verdict and one.study not in spared]
    verdict = gravest(one.verdict for one in judged if one.verdict)
    status: str = verdict.value
    still_open = listing([f"{one.name} ({one.reason})" for one in waiting]) if waiting else ""
    if waiting and all(one.verdict is Verdict.PASS for one in judged):
        lead = f"{_passing(judged)}, but the claim also rests on" if judged else "The claim rests on"
        status, reason = INCOMPLETE, f"{lead} {still_open}."
    elif judged:
        reason = _reason(verdict, judged) + f" Still open: {still_open}." * bool(waiting)
    else:
        reason = "None of its studies has a verdict that counts."
    if set_aside := [one.name for one in studies if one.set_aside]:
        reason += f" Set aside by an amendment: {listing(set_aside)}."
    return Answer(claim, verdict, status, reason, tuple(one.study for one in waiting))


def _passing(studies: Sequence[Contribution]) -> str:
    names = listing([one.name for one in studies])
    return f"The study {names} passes" if len(studies) == 1 else f"The studies {names} pass"


def _reason(verdict: Verdict, judged: Sequence[Contribution]) -> str:
    deciding = next(one for one in judged if one.verdict is verdict)
    passed = [one for one in judged if one.verdict is Verdict.PASS and one is not deciding]
    # An error's further lines are printed with its study.
    reason = deciding.reason.partition("\n")[0]
    if verdict is Verdict.PASS:
        return reason + (f" {_passing(passed)} too." if passed else "")
    if (crops := deciding.effect) and crops.at_fixed_size and not crops.large_enough and crops.resizing:
        for whole in (one.effect for one in passed):
            if whole and not whole.at_fixed_size and whole.topic == crops.topic:
                return (
                    f"The score rises by {whole.value:.2f}, but only because {crops.resizing}: "
                    f"at a fixed size the effect is {crops.value:z.2f}."
                )
    if passed:
        return f"{_passing(passed)}, but {deciding.name} does not. {reason}"
    return reason if deciding is judged[0] else f"In the study {deciding.name}: {reason}"
