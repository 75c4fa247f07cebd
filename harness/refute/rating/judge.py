"""The rules of a human check, and its reported figures."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from refute.plan.human import HumanRules, replacements
from refute.rating import tally
from refute.rating.dossier import Dossier
from refute.rating.formats import Answers, Key
from refute.rating.key import human_plan, rated_study
from refute.receipts.schema import Fields
from refute.rules.judge import listed_checks
from refute.stats.rates import interval
from refute.verdict import Finding, Judgement, Outcome, Verdict

SCRIPTED = "scripted answers, not a human result"
SHORTFALLS = {
    "H1": "which chance could explain",
    "H2": "which is less often than the plan requires",
    "H3": "but not reliably across prompts",
}


def _counted(dossier: Dossier) -> list[Answers]:
    return sorted((one for one in dossier.answers if one.blind), key=lambda one: one.rater)


def _scripted(dossier: Dossier) -> bool:
    return any(one.scripted for one in dossier.answers)


def judge(dossier: Dossier) -> Judgement:
    plan, answers = human_plan(dossier.sealed), _counted(dossier)
    found = _findings(dossier.key, answers, plan.rules)
    findings = [replace(found[check.rule], rule=check.rule) for check in listed_checks(plan)]
    failed = [finding.rule for finding in findings if finding.outcome is Outcome.FAIL]
    chosen = f"Raters chose the steered image in {found['H2'].value:.0%} of their answers"
    if "agreement" in failed:
        verdict, reason = Verdict.INCONCLUSIVE, "The raters disagree on whether the effect can be seen."
    elif failed:
        verdict, reason = Verdict.FAIL, f"{chosen}, {SHORTFALLS[failed[0]]}."
    else:
        verdict, reason = Verdict.PASS, f"{chosen}, blind, and no rule fails."
    if _scripted(dossier):
        outcome = f"They fail {', '.join(failed)}." if failed else "They meet every rule."
        verdict, reason = (
            Verdict.NO_VERDICT,
            f"A script gave these answers. {outcome} Only people's answers give a verdict.",
        )
        findings = [replace(finding, sentence=f"scripted: {finding.sentence}") for finding in findings]
    notes = list(_notes(dossier))
    if verdict is Verdict.PASS and found["H3"].outcome is Outcome.FAIL:
        notes.append(f"by prompt, which this plan does not require, p = {found['H3'].value:.3g}")
    return Judgement(verdict, reason, tuple(findings), tuple(notes))


def _findings(key: Key, answers: Sequence[Answers], rules: HumanRules) -> dict[str, Finding]:
    votes = tally.votes(key, answers)
    total, by_prompt = tally.tally(votes), tally.prompt_p(votes)
    enough = total.share >= rules.min_share
    shares = [tally.tally(tally.votes(key, [one])).share for one in answers]
    concurring = sum((share >= rules.min_share) == enough for share in shares)
    majority = len(answers) // 2 + 1
    chosen = "chosen" if len(answers) == 1 else "chosen by the majority"
    return {
        "H1": Finding.of(
            total.p < rules.max_p,
            total.p,
            rules.max_p,
            f"steered image {chosen} in {total.steered} of {total.decided} pairs: "
            f"p = {total.p:.3g}, and must be under {rules.max_p:g}",
        ),
        "H2": Finding.of(
            enough,
            total.share,
            rules.min_share,
            f"{total.share:.1%} of answers chose the steered image, and at least {rules.min_share:.1%} must",
        ),
        "H3": Finding.of(
            by_prompt < rules.max_p,
            by_prompt,
            rules.max_p,
            f"with prompts as the units, p = {by_prompt:.3g}, and must be under {rules.max_p:g}",
        ),
        "agreement": Finding.of(
            concurring >= majority,
            concurring,
            majority,
            f"{concurring} of {len(answers)} raters are {'at or over' if enough else 'under'} "
            f"{rules.min_share:.1%}, as the whole is, and at least {majority} must be",
        ),
    }


def _identical_pairs(key: Key) -> int:
    return sum(pair.left == pair.right for pair in key.pairs if pair.steered)


def _notes(dossier: Dossier) -> Iterator[str]:
    if _scripted(dossier):
        yield SCRIPTED
    elif dossier.register.scripted_sittings:
        yield "the key was opened for a script's trial before people's answers came in"
    yield from (f"{old} was replaced by {new}" for old, new in replacements(dossier.sealed.deviations))
    yield from (f"a file from {one.rater} was corrected" for one in dossier.register.superseded)
    yield from (f"{one.rater} {seen.phrase}" for one in _counted(dossier) for seen in one.seen)
    if identical := _identical_pairs(dossier.key):
        yield f"steering changed nothing in {identical} of the pairs"


def figures(dossier: Dossier) -> Fields:
    key, answers = dossier.key, _counted(dossier)
    votes = tally.votes(key, answers)
    unseen = [vote for vote in votes if not vote.seen_before]
    agreement = tally.agreement(key, answers) if len(answers) > 1 else None
    return {
        "scripted": _scripted(dossier),
        "question": human_plan(dossier.sealed).question,
        "images": {"study": rated_study(dossier.sealed).study, "run": key.run},
        "key_sha256": dossier.register.key,
        "identical_pairs": _identical_pairs(key),
        **_result(votes),
        "unseen": _result(unseen) if unseen else None,
        "prompt_p": tally.prompt_p(votes),
        "per_prompt": {prompt: tally.tally(group).share for prompt, group in tally.by_prompt(votes).items()},
        "raters": {one.rater: _rater(key, one) for one in answers},
        "excluded": {one.rater: [seen.phrase for seen in one.seen] for one in dossier.answers if not one.blind},
        "agreement": {"share": agreement[0], "kappa": agreement[1]} if agreement else None,
    }


def _result(votes: Sequence[tally.Vote]) -> Fields:
    total = tally.tally(votes)
    low, high = interval(total.steered, total.decided)
    return {**asdict(total), "p": total.p, "interval": [low, high]}


def _rater(key: Key, answers: Answers) -> Fields:
    left = [choice.side == "left" for choice in answers.choices]
    catches = [chose for pair, chose in zip(key.pairs, left, strict=True) if pair.steered is None]
    return {
        "result": _result(tally.votes(key, [answers])),
        "seen": [seen.phrase for seen in answers.seen],
        "left_share": sum(left) / len(left),
        "catch": {"pairs": len(catches), "left": sum(catches), "p": tally.two_sided_p(sum(catches), len(catches))},
    }
