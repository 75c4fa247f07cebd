"""Choose the sample, check that it is safe to run, and run it in a store of its own."""

import math
import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from refute.base import confinement, limits, usercode
from refute.base.errors import ModelError, ReceiptError
from refute.base.files import read_bytes
from refute.base.tabular import Row, fold
from refute.compute.session import Session
from refute.compute.settings import Settings
from refute.plan.schema import Plan
from refute.receipts.evidence import Evidence
from refute.receipts.schema import SCORES, SEALED
from refute.receipts.store import Store
from refute.reproduce.arms import claimed_arms
from refute.reproduce.comparison import Reproduction
from refute.reproduce.images import ImageSample
from refute.reproduce.texts import TextSample
from refute.rules.base import baseline_sd
from refute.rules.table import Key, ScoreTable, design_rows, parse_table
from refute.study import added
from refute.study.experiment import TEST, Experiment, Unit
from refute.study.images import ImageExperiment
from refute.study.kinds import experiment_for
from refute.verification.claims import check_runs
from refute.verification.locating import Runs


@dataclass(frozen=True)
class Choice:
    """The sceptic's own. By default nobody can know the sample beforehand."""

    count: int = 8
    seed: int | None = None
    # Each is PROMPT:SEED.
    named: Sequence[str] = ()

    def pairs(self, plan: Plan) -> list[tuple[str, int]]:
        every = plan.data.pairs()
        if not self.named:
            return sorted(random.Random(self.seed).sample(every, min(self.count, len(every))), key=every.index)
        known = {(fold(prompt), str(seed)): (prompt, seed) for prompt, seed in every}
        chosen = []
        for text in self.named:
            prompt, _, seed = text.rpartition(":")
            if not (pair := known.get((fold(prompt), seed.strip()))):
                raise ReceiptError(f"{text!r} is not a pair of this plan. One is '{every[0][0]}:{every[0][1]}'.")
            chosen.append(pair)
        return list(dict.fromkeys(chosen))


class Admitted(NamedTuple):
    study: str
    run: Path
    plan: Plan
    evidence: Evidence


def admit(runs: Runs, choice: Choice, *, run_plan_code: bool) -> tuple[list[Admitted], list[str], bool]:
    """The runs that can be remade, why the others cannot, and whether a study that counts has no run.

    Every check comes before any model loads.
    """
    admitted, left_out, lacks_a_run = [], [], False
    for study in check_runs(runs, images=False):
        name, checked = study.runs.study, study.verification
        if study.problems:
            raise ReceiptError(f"this run of {name} is not intact: {study.problems[0]}")
        if not (checked and checked.sealed and study.runs.newest):
            left_out.append(f"{name} has no run here, so it has nothing to reproduce")
            lacks_a_run |= not study.set_aside_by
        elif not (evidence := checked.receipt.evidence):
            left_out.append(f"{name} scored no outputs with a model, so it has nothing to reproduce")
        elif evidence.rehearsal:
            left_out.append(f"{name} is a rehearsal on random weights, so it has nothing to reproduce")
        else:
            plan = checked.sealed.scored_plan
            _require_consent(plan, run_plan_code)
            choice.pairs(plan)
            admitted.append(Admitted(name, study.runs.newest, plan, evidence))
    if not admitted:
        raise ReceiptError("; ".join(left_out))
    return admitted, left_out, lacks_a_run


def _require_consent(plan: Plan, run_plan_code: bool) -> None:
    code = sorted({usercode.source_file(source.code) for source in plan.sources.values() if source.code})
    if code and not run_plan_code:
        raise ReceiptError(
            f"this plan measures with its author's own code: {', '.join(code)}. "
            f"Read it in {SEALED}/, then pass --run-plan-code."
        )


def reproduce(
    admitted: Admitted,
    store: Store,
    choice: Choice,
    root: Path,
    *,
    device: str | None = None,
    models: Path | None = None,
    stock: bool = False,
) -> Reproduction:
    """`store` holds the author's images, if any came. `root` is where a plan's local model folders are looked for."""
    study, run, plan, evidence = admitted
    path = run / SCORES
    data = read_bytes(path, limits.TABLE_BYTES, ReceiptError)
    table, result = parse_table(data, path, plan), Reproduction(study, plan.output, choice.pairs(plan))
    wanted = set(result.pairs)
    rows = {key: row for key, row in design_rows(data, path, plan, [plan.output]) if key[:2] in wanted}
    thresholds = {scorer: _threshold(table, plan, scorer) for scorer in plan.scorers}
    with (
        tempfile.TemporaryDirectory(prefix="refute-reproduce-") as folder,
        confinement.confined(root, [], []),
        Session(Settings(Path(folder), device or _best_device(), models, stock), root) as session,
    ):
        units = [] if evidence.steering else _given_images(store, session.store, rows, result)
        experiment = experiment_for(session, plan, study)
        _require_same_weights(experiment, evidence)
        if evidence.steering:
            arms = claimed_arms(experiment, evidence.steering, table, thresholds[plan.first_scorer], result)
            units = experiment.generate(result.pairs, arms, TEST)
            if not table.is_pair_alone:
                units = added.with_added_arms(experiment, units, arms[1], added.rival_makers(experiment))
            experiment.unload_generator()
        if isinstance(experiment, ImageExperiment):
            ImageSample(experiment, units, rows, result).compare(thresholds)
        else:
            TextSample(experiment, units, rows, result).compare(thresholds)
        if table.unchanged:
            _compare_unchanged(experiment, units, rows, result)
        here = {entry.maker["device"] for *_, entry in experiment.ledger.used if entry.maker}
    there = {maker.device for maker in evidence.makers.values()}
    result.notes.append(
        f"{len(units)} of {len(plan.data.pairs())} pairs, in all {len(table.arms)} arms, on {', '.join(sorted(here))}. "
        f"The receipt's ran on {', '.join(sorted(there))}."
    )
    return result


def _compare_unchanged(experiment: Experiment, units: list[Unit], rows: dict[Key, Row], result: Reproduction) -> None:
    plan = experiment.plan
    if plan.output == "text":
        units = [
            Unit(u.prompt, u.seed, {arm: rows[u.prompt, u.seed, arm].cells["text"] for arm in u.outputs}) for u in units
        ]
    keys = [(unit.prompt, unit.seed, arm) for unit in units for arm in unit.outputs]
    columns = added.unchanged_columns(experiment, units)
    for name, column in plan.unchanged_columns.items():
        if measured := {key: cell for key, cell in zip(keys, columns[column], strict=True) if cell is not None}:
            result.compare_scores(column, rows, measured, [[*measured.values()]], plan.rules.unchanged[name].margin)
        else:
            result.notes.append(f"{column} is measured on prompts of its own, which were not made again.")


def _best_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def _threshold(table: ScoreTable, plan: Plan, scorer: str) -> float:
    threshold = plan.rules.least_effect(scorer, baseline_sd(table, scorer))
    return threshold if math.isfinite(threshold) else 0


def _require_same_weights(experiment: Experiment, evidence: Evidence) -> None:
    for section, ours in experiment.weights.items():
        if different := sorted(ours.files.items() ^ evidence.weights[section].files.items()):
            raise ModelError(
                f"{section}: {different[0][0]} of {ours.source} is not the file that the receipt names. "
                "Either your copy or the author's departs from the plan's source."
            )


def _given_images(theirs: Store, ours: Store, rows: dict[Key, Row], result: Reproduction) -> list[Unit]:
    units = {pair: Unit(*pair, {}) for pair in result.pairs}
    for (prompt, seed, arm), row in rows.items():
        path = theirs.image_path(row.cells["image"])
        if not path.is_file():
            raise ReceiptError(
                "refute did not make this study's images, so it can only measure them again, and they are absent. "
                "Ask for an archive from `refute export --images`."
            )
        units[prompt, seed].outputs[arm] = image = ours.put_image(read_bytes(path, limits.IMAGE_BYTES, ReceiptError))
        if image != row.cells["image"]:
            raise ReceiptError(f"{path} does not match its hash")
    result.notes.append("refute did not make these images: they were measured again, and their origin is unchecked.")
    return list(units.values())
