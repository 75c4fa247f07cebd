import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[3]
CASES = Path(__file__).parent / "cases"
EXIT_CODES = {"PASS": 0, "FAIL": 1, "INCONCLUSIVE": 10, "INVALID": 11}
NAMES = ["main_pass", "main_planted", "main_weak_seed"]
NAMES += ["crops_coverage", "crops_disagree", "crops_pass", "crops_planted", "crops_rival"]


@pytest.mark.parametrize("name", NAMES)
def test_tables_with_independently_computed_answers(name, project, refute):
    answers = json.loads((CASES / "expected.json").read_text())
    assert sorted(answers) == sorted(f"{name}.csv" for name in NAMES)
    expected = answers[f"{name}.csv"]
    code, output = refute("judge", expected["plan"], CASES / f"{name}.csv", "--json")
    result = json.loads(output)
    assert (result["verdict"], code) == (expected["verdict"], EXIT_CODES[expected["verdict"]])
    found = {(rule["rule"], rule["scorer"]): rule for rule in result["rules"]}
    for scorer, values in expected["values"].items():
        assert {rule: found[rule, scorer]["value"] for rule in values} == pytest.approx(values, abs=1e-6, rel=0)
        assert [rule for rule in values if found[rule, scorer]["outcome"] == "fail"] == expected["failed"][scorer]
        if "P3" in values:
            assert found["P3", scorer]["value"] == pytest.approx(values["P3"], rel=1e-9)
    if "dropped" in expected:
        assert found["coverage", None]["value"] == expected["dropped"]
        counts = {name: len(one["false_positives"]) for name, one in result["figures"]["scorers"].items()}
        assert counts == expected["false_positives"]


@pytest.mark.parametrize(
    ("rules", "study"), [("whole_image", "feature_7446/main"), ("crops_strict", "feature_7446_strict/crops")]
)
def test_judging_imports_nothing_heavy(rules, study, plans, make_table, as_csv, tmp_path):
    (tmp_path / "scores.csv").write_bytes(as_csv(make_table(plans[rules])))
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "refute", "judge", study, tmp_path / "scores.csv"],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(ROOT / "harness")},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.partition(". ")[0]) == (0, f"{study}: PASS")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "transformers", "diffusers", "scipy.stats", "matplotlib"}
    # SciPy, which gives the strict rules their quantiles, imports pytest wherever that is installed.
    assert rules == "crops_strict" or not imported & {"scipy", "pytest"}


def test_row_order_changes_nothing(project, refute, plans, make_table, edited, as_csv):
    table = edited(make_table(plans["crops"], box_noise=0.1), "area", np.s_[:3, 0, :4], np.nan)
    rng = np.random.default_rng(0)
    (project / "a.csv").write_bytes(as_csv(table))
    (project / "b.csv").write_bytes(as_csv(table, lambda rows: [rows[at] for at in rng.permutation(len(rows))]))
    first, second = (refute("judge", "feature_7446/amendment_3", file, "--json") for file in ("a.csv", "b.csv"))
    assert first == second
    assert first[0] == 0


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("clip", np.nan, "clip is empty"),
        ("siglip", np.inf, "siglip is inf"),
        ("area", 0, "area is 0.0"),
        ("area_2", 1.5, "area_2 is 1.5"),
        ("subject", np.nan, "subject is empty"),
    ],
)
def test_a_broken_cell_gives_no_verdict(column, value, message, project, refute, plans, make_table, edited, as_csv):
    (project / "s.csv").write_bytes(as_csv(edited(make_table(plans["crops_strict"]), column, (0, 0, 1), value)))
    code, output = refute("judge", "feature_7446_strict/crops", "s.csv", "--json")
    result = json.loads(output)
    assert (code, result["verdict"], result["rules"]) == (12, "NO VERDICT", [])
    assert f"line 3: {message}" in result["reason"]


@pytest.mark.parametrize(
    ("order", "message"), [(lambda rows: rows[:-1], "no row for"), (lambda rows: rows + rows[:1], "already on line")]
)
def test_a_missing_or_repeated_row_gives_no_verdict(order, message, project, refute, plans, make_table, as_csv):
    (project / "s.csv").write_bytes(as_csv(make_table(plans["whole_image"]), order))
    code, output = refute("judge", "feature_7446/main", "s.csv")
    assert code == 12
    assert message in output


def test_an_unsealed_plan_gives_no_verdict(add_plan, refute):
    add_plan("mine/main", "")
    code, output = refute("judge", "mine/main", "s.csv")
    assert code == 12
    assert "refute seal mine/main" in output


def test_a_false_positive_is_flagged_but_decides_nothing(project, refute, plans, make_table, as_csv):
    (project / "s.csv").write_bytes(as_csv(make_table(plans["crops"], rival=[2, 0])))
    code, output = refute("judge", "feature_7446/amendment_3", "s.csv")
    assert code == 0
    assert [line.strip() for line in output.splitlines() if "Flag" in line] == [
        "Flag: under clip, the control random_0 would pass against the other controls."
    ]
