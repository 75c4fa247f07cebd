"""Run one sealed study of a generator, from its plan to its judgement."""

import time
from pathlib import Path

from refute.base import usercode
from refute.base.tabular import write_rows
from refute.compute.session import Session
from refute.plan.images import FILE_HASH
from refute.plan.lock import IMAGES, Inputs
from refute.plan.sealing import SealedPlan
from refute.receipts.evidence import AppliedEdit, Effort, Evidence, Maker
from refute.receipts.runs import StudyResult
from refute.receipts.schema import SCORES, UNITS
from refute.rules.judge import figures, judge
from refute.rules.table import parse_table
from refute.study import inputs, stops
from refute.study.before_seal import BeforeSeal, before_seal
from refute.study.emptiness import require_a_test
from refute.study.existing import import_images
from refute.study.experiment import TEST, Columns, Experiment
from refute.study.kinds import experiment_for
from refute.study.manifest import read_manifest
from refute.study.outputs import Outputs, by_row, make_outputs, scores_text
from refute.study.preparation import Preparation
from refute.verdict import Judgement, Verdict

REHEARSAL = "This was a rehearsal on random weights. Run without --refute-rehearse for a verdict."


def run_study(sealed: SealedPlan, session: Session) -> StudyResult:
    sealed.scored_plan.require_distinct_columns()
    with inputs.confined(sealed, session.library):
        return _run(sealed, session)


def _run(sealed: SealedPlan, session: Session) -> StudyResult:
    began, plan, rehearse = time.perf_counter(), sealed.scored_plan, session.settings.rehearse
    for reference in plan.rules.own.values():
        usercode.load(reference, plan.files)
    origins: Columns = {}
    imported, used = list[str](), Inputs()
    if plan.images:
        units, origins, imported = import_images(sealed.root, plan, session.store)
        listed = read_manifest(sealed.root, plan)
        names = (listed[unit.prompt, unit.seed, arm].name for unit in units for arm in unit.outputs)
        used[IMAGES] = dict(zip(names, origins[FILE_HASH], strict=True))
    experiment = experiment_for(session, plan, sealed.study)
    if not rehearse:
        used |= inputs.used_inputs(sealed, experiment.weights, session.library)
        inputs.require_unchanged(sealed, used, session.settings.artifacts)
    preparation = None if plan.images else Preparation(experiment)
    if preparation:
        # Any stop comes here, before the test is on record.
        _ = preparation.applied
    stops.note_test(sealed, session.store)
    made = (
        make_outputs(preparation)
        if preparation
        else Outputs(units, {SCORES: scores_text(experiment, units, [], origins)})
    )
    files = made.files
    # Judged from the very text that the receipt hashes, as an outsider will judge it.
    table = parse_table(files[SCORES].encode(), Path(SCORES), plan)
    judgement, reported = judge(table, plan), figures(table, plan)
    if rehearse:
        judgement, reported = Judgement(Verdict.NO_VERDICT, REHEARSAL, ()), {}
    else:
        require_a_test(table, plan, by_row(made.units), made.applied)
        inputs.record_first_run(sealed, used)
    files[UNITS] = _units_text(experiment, imported)
    evidence = _evidence(experiment, made.applied, before_seal(sealed, experiment, made.units, made.target), began)
    return StudyResult(judgement, reported, evidence, files)


def _units_text(experiment: Experiment, imported: list[str]) -> str:
    rows = [[*where, entry.maker_id, entry.key] for *where, entry in experiment.ledger.used]
    rows += [[TEST, "import", "", None, "", key] for key in imported]
    return write_rows(["phase", "stage", "prompt", "seed", "maker", "key"], rows).decode()


def _evidence(experiment: Experiment, applied: AppliedEdit | None, earlier: BeforeSeal, began: float) -> Evidence:
    ledger = experiment.ledger
    makers = {entry.maker_id: entry.maker for *_, entry in ledger.used}
    return Evidence(
        rehearsal=experiment.session.settings.rehearse,
        weights=experiment.weights,
        steering=applied,
        makers={name: Maker.model_validate(maker) for name, maker in makers.items()},
        pairs_imaged_before_seal=earlier.made,
        pairs_scored_before_seal=earlier.scored,
        controls_in=earlier.controls_in,
        effort=Effort(
            images_made=ledger.images_made,
            steady_seconds=ledger.steady_seconds,
            total_seconds=time.perf_counter() - began,
            peak_gpu_bytes=ledger.peak_bytes,
        ),
    )
