"""Run folders with any scores, of any size, written as the product writes them but with no model."""

import csv
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from refute.base.pictures import encode_png
from refute.base.tabular import write_rows
from refute.receipts.evidence import AppliedEdit, CalibrationPoint, Effort, Evidence, Reference, Weights
from refute.receipts.runs import StudyResult, write_run
from refute.receipts.store import Store
from refute.rules.judge import figures, judge
from refute.rules.table import parse_table
from refute.verdict import Verdict
from tests.support import painted, projects

DETECTOR = painted.COLOUR | {"queries": ["head"], "threshold": 0.5}
CROPS = {"detector": DETECTOR, "measure": {"crop_scale": 1.3}}
EVIDENCE = Evidence(
    rehearsal=False,
    weights={},
    steering=None,
    makers={},
    pairs_imaged_before_seal=0,
    pairs_scored_before_seal=0,
    effort=Effort(),
)


STRICT_CROPS = {
    "crops": True,
    "detector_2": DETECTOR | {"threshold": 0.4},
    "rules": {"set": "crops_strict", "resamples": None, "seed": None, "max_subject_drop": 5.0}
    | {"max_area_ratio": 1.5, "max_full_frame_share": 0.5, "slope_margin": 1.4},
}


def seal(root, study="demo/main", *, crops=False, **changes):
    (root / "readers.py").write_text(painted.READERS)
    (root / "manifest.csv").write_text("prompt,seed,arm,file")
    (root / "prereg" / f"{study}.seal.json").unlink(missing_ok=True)
    plan = {
        "format": 1,
        "statement": "The target opens the mouth.",
        "images": {"manifest": "manifest.csv", "origin": "Made up by a test."},
        "data": {"prompts": painted.PROMPTS, "seeds": painted.SEEDS},
        "controls": {"count": 3},
        "measure": projects.TEXTS,
        "scorers": {"clip": painted.COLOUR},
        "rules": projects.CROP_RULES if crops else projects.WHOLE_IMAGE_RULES,
    }
    return projects.seal(root, study, projects.merged(projects.merged(plan, CROPS if crops else {}), changes))


def result(sealed, *, effects=None, area=0.25, spread=0.05, zoom=1.0, slope=0, undetected=0, size=(16, 16), images=24):
    """`effects` are by arm. The target's boxes grow by `zoom`, and its first `undetected` pairs have none."""
    plan, rng, store = sealed.scored_plan, np.random.default_rng(0), Store.of(sealed.root / "artifacts")
    effects = {"target": 4} | (effects or {})
    controls = [*range(1, plan.controls.count - len(plan.controls.named) + 1), *plan.controls.named]
    arms = ["baseline", "target", "planted", *(f"random_{feature}" for feature in controls)]
    noise = np.random.default_rng(list(sealed.study.encode()))
    stored = [
        store.put_image(encode_png(noise.integers(0, 256, (size[1], size[0], 3), np.uint8))) for _ in range(images)
    ]
    rows = []
    for at, ((prompt, seed), arm) in enumerate(product(plan.data.pairs(), arms)):
        share = min(1, area * rng.uniform(1 - spread, 1 + spread) * (zoom if arm == "target" else 1))
        mean = 10 + effects.get(arm, 0) + slope * np.log(share)
        scores = [round(float(rng.normal(mean, 0.5)), 6) for _ in plan.scorers]
        box = [share, 0, 0, size[0] * share**0.5, size[1] * share**0.5, 0.9]
        lost = arm == "target" and at // len(arms) < undetected
        rows.append([prompt, seed, arm, *scores, 20, share, *([None] * 6 if lost else box), stored[at % images]])
    boxes = ["area", *(f"box_{field}" for field in ("left", "top", "right", "bottom", "score"))]
    text = write_rows(["prompt", "seed", "arm", *plan.scorers, "subject", "area_2", *boxes, "image"], rows)
    table = parse_table(text, Path("scores.csv"), plan)
    weights = {
        section: Weights(source="made up", revision=None, files=source.sha256)
        for section, source in plan.sources.items()
    }
    evidence = EVIDENCE.model_copy(update={"weights": weights, "steering": plan.calibration and steering(plan)})
    return StudyResult(judge(table, plan), figures(table, plan), evidence, {"scores.csv": text.decode()})


def steering(plan):
    strengths = plan.calibration.strengths
    return AppliedEdit(
        magnitude=200,
        batch=1,
        reference=Reference(median_norm=100, patches=1, l0=10, fvu=0.5, fvu_by_scale={"1": 0.5}),
        densities={},
        calibration=[CalibrationPoint(strength=one, effect=one, subject_drop=0) for one in strengths],
        calibrated_strength=strengths[-1],
        calibration_coverage={},
        sensitivity={},
    )


def write(sealed, finished=None, **scores):
    return write_run(sealed.root / "artifacts", sealed, finished or result(sealed, **scores))


def withheld(finished):
    judgement = replace(finished.judgement, verdict=Verdict.NO_VERDICT, reason="A test was deselected.")
    return replace(finished, judgement=judgement)


def table(run):
    with (run / "scores.csv").open() as file:
        return list(csv.DictReader(file))
