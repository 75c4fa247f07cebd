"""Run one sealed steering study, from its plan to its judgement."""

import time
from pathlib import Path

import numpy as np

from refute.base import usercode
from refute.base.tabular import write_rows
from refute.compute.session import Session
from refute.plan.sealing import SealedPlan
from refute.receipts.evidence import AppliedEdit, Effort, Evidence, Maker
from refute.receipts.runs import StudyResult
from refute.receipts.schema import CALIBRATION_SCORES, SCORES, UNITS
from refute.rules.judge import figures, judge
from refute.rules.table import parse_table
from refute.study import calibration
from refute.study.controls import choose_controls, study_arms
from refute.study.existing import import_images
from refute.study.experiment import TEST, Experiment, Unit
from refute.study.measuring import Columns, study_columns, table_text, whole_image_columns
from refute.verdict import Judgement, Verdict

REHEARSAL = "This was a rehearsal on random weights. Run without --refute-rehearse for a verdict."


def run_study(sealed: SealedPlan, session: Session) -> StudyResult:
    began, plan = time.perf_counter(), sealed.scored_plan
    for reference in plan.rules.own.values():
        usercode.load(reference, plan.files)
    origins: Columns = {}
    steering, files, imported = None, {}, list[str]()
    if plan.images:
        units, origins, imported = import_images(sealed.root, plan, session.store)
        experiment = Experiment(session, plan, sealed.study)
    else:
        experiment = Experiment(session, plan, sealed.study)
        units, steering, files[CALIBRATION_SCORES] = _make_images(experiment)
    whole = None if plan.rules.max_subject_drop is None else whole_image_columns(experiment, units, TEST)
    columns = study_columns(experiment, units, TEST, whole) | ({"subject": whole["subject"]} if whole else {})
    files[SCORES] = table_text(units, columns | origins)
    # Judged from the very text that the receipt hashes, as an outsider will judge it.
    table = parse_table(files[SCORES].encode(), Path(SCORES), plan)
    judgement, reported = judge(table, plan), figures(table, plan)
    if session.settings.rehearse:
        judgement, reported = Judgement(Verdict.NO_VERDICT, REHEARSAL, ()), {}
    files[UNITS] = _units_text(experiment, imported)
    return StudyResult(judgement, reported, _evidence(sealed, experiment, units, steering, began), files)


def _make_images(experiment: Experiment) -> tuple[list[Unit], AppliedEdit, str]:
    plan, rehearse = experiment.plan, experiment.session.settings.rehearse
    assert plan.calibration and plan.featurizer and experiment.batch
    reference, active = experiment.reference()
    if rehearse and active:
        # Most features of a random SAE never fire.
        active = [count + 1 for count in active]
    controls = choose_controls(plan, active)
    trials = calibration.generate_strengths(experiment, reference.median_norm)
    whole = whole_image_columns(experiment, trials, calibration.PHASE)
    points = calibration.curve(plan.calibration.strengths, whole)
    magnitude = calibration.choose_magnitude(plan, points, reference.median_norm, rehearse=rehearse)
    responses = calibration.sensitivity(experiment)
    arms = study_arms(plan, controls, magnitude)
    units = experiment.generate(plan.data.pairs(), arms, TEST)
    experiment.unload_generator()
    columns = study_columns(experiment, trials, calibration.PHASE, whole)
    is_sae = active is not None and plan.featurizer.kind != "direction"
    steering = AppliedEdit(
        magnitude=magnitude,
        batch=experiment.batch,
        reference=reference,
        densities={
            arm.name: active[arm.feature] / reference.patches
            for arm in arms
            if is_sae and active and arm.feature is not None
        },
        calibration=points,
        calibrated_strength=calibration.best_strength(points, plan.rules.max_subject_drop),
        calibration_coverage={
            column: float(np.mean([area is not None for area in columns[column][:: 1 + len(points)]]))
            for column in plan.detectors
        },
        sensitivity=responses,
    )
    return units, steering, table_text(trials, columns | whole)


def _units_text(experiment: Experiment, imported: list[str]) -> str:
    rows = [[*where, entry.maker_id, entry.key] for *where, entry in experiment.ledger.used]
    rows += [[TEST, "import", "", None, "", key] for key in imported]
    return write_rows(["phase", "stage", "prompt", "seed", "maker", "key"], rows).decode()


def _evidence(
    sealed: SealedPlan, experiment: Experiment, units: list[Unit], steering: AppliedEdit | None, began: float
) -> Evidence:
    ledger, store, sealed_at = experiment.ledger, experiment.session.store, sealed.seal.sealed_at.timestamp()
    earlier = [
        (stage, prompt, seed)
        for phase, stage, prompt, seed, entry in ledger.used
        if phase == TEST and entry.created_at < sealed_at
    ]
    imaged = {(prompt, seed) for stage, prompt, seed in earlier if stage == "images"}
    if steering:
        # Another plan, with other controls, may have made the very same steered image.
        made_at = {(unit.prompt, unit.seed): store.image_path(unit.outputs["target"]).stat().st_mtime for unit in units}
        imaged |= {pair for pair, moment in made_at.items() if moment < sealed_at}
    makers = {entry.maker_id: entry.maker for *_, entry in ledger.used}
    return Evidence(
        rehearsal=experiment.session.settings.rehearse,
        weights=experiment.weights,
        steering=steering,
        makers={name: Maker.model_validate(maker) for name, maker in makers.items()},
        pairs_imaged_before_seal=len(imaged),
        pairs_scored_before_seal=len({(prompt, seed) for stage, prompt, seed in earlier if stage != "images"}),
        effort=Effort(
            images_made=ledger.images_made,
            steady_seconds=ledger.steady_seconds,
            total_seconds=time.perf_counter() - began,
            peak_gpu_bytes=ledger.peak_bytes,
        ),
    )
