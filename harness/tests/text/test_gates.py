"""`refute judge` on tables in which a text's judge is fooled in each of the known ways."""

import numpy as np
import pytest

from refute.base.tabular import write_rows
from refute.receipts.evidence import CalibrationPoint
from refute.study.calibration import choose_magnitude
from tests.support import projects
from tests.support.command import refute
from tests.support.language import PROMPTS, sampled_plan

ARMS = ["baseline", "target", "planted", "random_0", "random_1", "random_2"]


@pytest.fixture
def judge(language_models, tmp_path):
    projects.seal(tmp_path, "text/main", sampled_plan(language_models))

    def run(effect=30, subject=0, repeats=0, nll=0.1):
        rng, rows = np.random.default_rng(0), []
        for prompt, seed, arm in ((prompt, seed, arm) for prompt in PROMPTS for seed in (0, 1) for arm in ARMS):
            moved = (arm == "target") * np.array([effect, subject, repeats, nll or 0])
            cells = (np.array([50, 35, 0.05, 3]) + moved + rng.normal(0, [3, 1, 0.005, 0.05])).tolist()
            gated = arm == "baseline" or (arm == "target" and nll is not None)
            rows.append([prompt, seed, arm, *cells[:2], *(cells[2:] if gated else [None, None])])
        (tmp_path / "s.csv").write_bytes(
            write_rows(["prompt", "seed", "arm", "judge", "subject", "repeats", "nll"], rows)
        )
        return refute("judge", "text/main", "s.csv", cwd=tmp_path)

    return run


@pytest.mark.parametrize(
    ("truth", "code", "said"),
    [
        ({}, 0, "text/main: PASS"),
        ({"effect": 5}, 1, "and had to rise by 10."),
        ({"subject": -15}, 1, "but the text drifts from its topic"),
        ({"repeats": 0.5, "nll": -0.5}, 1, "but the text repeats itself"),
        ({"nll": 3.5}, 1, "but the text loses its fluency"),
        ({"nll": None}, 12, "repeats is empty, where a finite score is due"),
    ],
    ids=["true", "small", "topic shift", "stuffing", "broken text", "gate not measured"],
)
def test_trap_each_way_of_fooling_the_judge_has_its_gate(judge, truth, code, said):
    result = judge(**truth)
    assert (result.code, said in result.text) == (code, True), result.text
    assert result.text.count("\n  fail ") == (code == 1)


def test_calibration_keeps_clear_of_every_gate(language_models, tmp_path):
    plan = projects.seal(
        tmp_path, "text/main", sampled_plan(language_models, intervention={"strength": "calibrated"})
    ).plan
    costs = [(0, 0, 0.1), (5, 0.06, 0.3), (6, 0, 0), (0, 0.08, 0), (0, 0, 0.4)]
    points = [
        CalibrationPoint(strength=at, effect=at, subject_drop=drop, rises={"repeats": repeats, "nll": nll})
        for at, (drop, repeats, nll) in enumerate(costs, start=1)
    ]
    assert choose_magnitude(plan, points, 10, rehearse=False) == 20
