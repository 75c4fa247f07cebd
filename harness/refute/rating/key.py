"""Draw a key from a finished study's images, and check one against them."""

import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from refute.base import limits, project
from refute.base.errors import PlanError, ReceiptError
from refute.base.files import content_digest, read_bytes
from refute.plan.human import MAX_PAIRS, HumanPlan
from refute.plan.sealing import SealedPlan
from refute.rating.formats import Key, Pair
from refute.receipts.runs import read_receipt
from refute.receipts.schema import RECEIPT, SCORES
from refute.rules.table import design_rows
from refute.stats.sign_flip import smallest_p


class Twins(NamedTuple):
    prompt: str
    seed: int
    baseline: str
    target: str


def human_plan(sealed: SealedPlan) -> HumanPlan:
    if not isinstance(sealed.plan, HumanPlan):
        raise PlanError(f'{sealed.study} is not a human check. Name a study whose plan has kind = "human".')
    return sealed.plan


def rated_study(sealed: SealedPlan) -> SealedPlan:
    study = f"{project.split_study(sealed.study)[0]}/{human_plan(sealed).images_from}"
    return next(ancestor for ancestor in sealed.ancestors if ancestor.study == study)


def rated_pairs(sealed: SealedPlan) -> list[tuple[str, int]]:
    """Each (prompt, seed) to be rated. A design that no answers could pass is refused."""
    plan, data = human_plan(sealed), rated_study(sealed).scored_plan.data
    if rated_study(sealed).scored_plan.output != "image":
        raise PlanError(f"{sealed.study}: a human check rates images, and {plan.images_from} makes none")
    if unknown := sorted(set(plan.seeds or ()) - set(data.seeds)):
        raise PlanError(f"{sealed.study}: seeds: {plan.images_from} has no seed {unknown[0]}")
    pairs = [(prompt, seed) for prompt, seed in data.pairs() if plan.seeds is None or seed in plan.seeds]
    if len(pairs) > MAX_PAIRS:
        raise PlanError(f"{sealed.study}: {len(pairs):,} pairs is over the limit of {MAX_PAIRS:,}. List fewer `seeds`.")
    if plan.catch_pairs > len(pairs):
        raise PlanError(f"{sealed.study}: catch_pairs: at most {len(pairs)}, the number of real pairs")
    if 0.5 ** len(pairs) >= plan.rules.max_p:
        raise PlanError(f"{sealed.study}: no answers on {len(pairs)} pairs can reach p < {plan.rules.max_p}")
    if plan.rules.by_prompt and smallest_p(len(data.prompts)) >= plan.rules.max_p:
        raise PlanError(
            f"{sealed.study}: no answers on {len(data.prompts)} prompts can reach p < {plan.rules.max_p} "
            "by prompt. Rate a study with more prompts."
        )
    return pairs


@dataclass(frozen=True)
class Source:
    """What the run that made the images says of them."""

    # Its receipt and score table, by name.
    files: dict[str, bytes]
    twins: list[Twins]

    @classmethod
    def read(cls, folder: Path, sealed: SealedPlan) -> Self:
        rated, receipt = rated_study(sealed), read_receipt(folder)
        files = {name: read_bytes(folder / name, limits.TABLE_BYTES, ReceiptError) for name in (RECEIPT, SCORES)}
        if receipt.plan_chain[-1:] != [rated.seal] or not receipt.evidence or receipt.evidence.rehearsal:
            raise ReceiptError(f"{folder / RECEIPT} is not that of a real run of {rated.study}")
        if content_digest(SCORES, files[SCORES]) != receipt.outputs.get(SCORES):
            raise ReceiptError(f"{folder / SCORES} does not match its hash in {RECEIPT}")
        rows = design_rows(files[SCORES], folder / SCORES, rated.scored_plan, ["image"])
        images = {where: row.cells["image"] for where, row in rows}
        twins = [Twins(*pair, images[*pair, "baseline"], images[*pair, "target"]) for pair in rated_pairs(sealed)]
        return cls(files, twins)

    @property
    def receipt(self) -> str:
        return content_digest(RECEIPT, self.files[RECEIPT])


def draw_key(sealed: SealedPlan, source: Source, run: str) -> Key:
    """Every draw comes from the system's entropy: there is no seed for a rater to find."""
    draw = secrets.SystemRandom()
    # A fair coin for each pair, not a balanced split, so that a habit of picking one side scores as chance does.
    pairs = [
        Pair(prompt=prompt, seed=seed, left=target, right=baseline, steered="left")
        if draw.getrandbits(1)
        else Pair(prompt=prompt, seed=seed, left=baseline, right=target, steered="right")
        for prompt, seed, baseline, target in source.twins
    ]
    for prompt, seed, *images in draw.sample(source.twins, human_plan(sealed).catch_pairs):
        # Were it always the baseline, a catch pair would give away the real pair that shares its image.
        image = str(draw.choice(images))
        pairs.append(Pair(prompt=prompt, seed=seed, left=image, right=image, steered=None))
    draw.shuffle(pairs)
    return Key(
        study=sealed.study,
        plan=sealed.seal.sha256,
        run=run,
        receipt=source.receipt,
        secret=secrets.token_hex(32),
        pairs=pairs,
    )


def fits(key: Key, sealed: SealedPlan, source: Source) -> bool:
    """Whether the key holds each of the plan's pairs once, labelled as the run that made them labels them."""
    twins = [
        Twins(pair.prompt, pair.seed, *(pair.left, pair.right)[:: 1 if pair.steered == "right" else -1])
        for pair in key.pairs
        if pair.steered
    ]
    catches = [pair.left == pair.right for pair in key.pairs if not pair.steered]
    return (
        (key.study, key.plan, key.receipt) == (sealed.study, sealed.seal.sha256, source.receipt)
        and sorted(twins) == sorted(source.twins)
        and catches == [True] * human_plan(sealed).catch_pairs
    )
