"""The functions that `refute` exports, as a notebook would call them."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import refute
from refute.plan.sealing import open_sealed
from tests.rating.helpers import add_human, painted_project
from tests.support import painted, projects
from tests.support.command import refute as command
from tests.support.language import PROMPTS, sampled_plan

AWKWARD = ["NA", "=1+1", "<b>1.50</b>"]


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_importing_is_light_and_the_stub_names_what_is_exported():
    code = (
        "import refute, sys; a = len(sys.modules); [getattr(refute, n) for n in refute.__all__]; print(a, *sys.modules)"
    )
    count, *modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert int(count) < 200
    assert not {"torch", "pandas", "pytest"} & set(modules)
    stub = ast.parse(Path(refute.__file__).with_suffix(".pyi").read_text())
    assert {node.names[0].name for node in stub.body if isinstance(node, ast.ImportFrom)} == set(refute.__all__)
    assert all(getattr(refute, name).__doc__ for name in refute.__all__)


def test_a_claim_is_sealed_run_judged_and_verified(tmp_path):
    painted.add_study(tmp_path, "demo/main", seal=projects.write_plan)
    painted.add_study(tmp_path, "demo/crops", crops=True, target=0, seal=projects.write_plan)
    assert "is not sealed" in refute.run("demo").studies["main"].reason
    assert refute.seal("demo").sha256["demo/main"] == open_sealed(tmp_path, "demo/main").seal.sha256

    result = refute.run("demo")
    assert (result.verdict.name, result.studies["main"].verdict) == ("FAIL", "PASS")
    assert {finding.study for finding in result.findings if finding.outcome == "fail"} == {"demo/crops"}
    assert str(result).startswith(f"demo: FAIL. {result.answer.reason}\ndemo/main: PASS. ")
    assert "FAIL" in result.report.read_text()
    receipt = result.studies["crops"].receipt
    assert json.loads(receipt.read_text())["verdict"] == "FAIL"

    scores = result.to_pandas()
    means = scores[scores.study == "demo/main"].groupby("arm").clip.mean()
    effect = next(finding.value for finding in result.findings if finding.rule == "P1")
    assert (len(scores), means["target"] - means["baseline"]) == (2 * 16 * 6, pytest.approx(effect))

    judged = refute.judge("demo/crops", receipt.with_name("scores.csv"))
    assert judged.findings == result.studies["crops"].findings
    assert f"{judged}\n" == command("judge", "demo/crops", receipt.with_name("scores.csv"), cwd=tmp_path).text
    verified = refute.verify("demo")
    assert (verified.confirmed, verified.verdict, verified.findings) == (True, "FAIL", result.findings)
    assert verified.to_pandas().equals(scores)
    receipt.with_name("scores.csv").write_text("")
    assert (refute.verify("demo").confirmed, len(refute.verify("demo").problems)) == (False, 1)


def test_trap_a_result_cannot_pass_an_assert_whatever_its_verdict(tmp_path):
    painted.add_study(tmp_path, "demo/main", target=0)
    for result in (refute.run("demo"), refute.run("demo").studies["main"], refute.verify("demo")):
        with pytest.raises(TypeError, match="Compare its verdict"):
            bool(result)


def test_trap_a_sealed_study_whose_plan_is_deleted_still_counts(tmp_path):
    painted.add_study(tmp_path, "demo/main")
    painted.add_study(tmp_path, "demo/other", target=0)
    (tmp_path / "prereg/demo/other.toml").unlink()
    assert refute.run("demo").verdict is refute.Verdict.NO_VERDICT
    assert refute.run("demo/main").verdict is refute.Verdict.PASS


def test_a_study_that_awaits_raters_is_named_and_does_not_count(tmp_path):
    claim, name = add_human(painted_project(tmp_path), seeds=[0]).sealed.study.split("/")
    result = refute.run(claim)
    assert not result.studies[name].counts
    assert result.verdict is refute.Verdict.PASS
    assert refute.run(f"{claim}/{name}").verdict is refute.Verdict.NO_VERDICT


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: refute.run("dmeo"), "Did you mean demo"),
        (lambda: refute.run("demo/mian"), "demo/main"),
        (lambda: refute.run("demo", device="gpu"), "use cpu, cuda"),
        (lambda: refute.preview("dmeo"), "Did you mean demo"),
        (lambda: refute.judge("demo", "scores.csv"), "Choose from demo/main"),
        (lambda: refute.verify("demo"), "holds no run of demo"),
        (lambda: refute.verify("demo", since=["log.json"]), "needs --key"),
    ],
)
def test_a_slip_raises_with_its_cause(tmp_path, call, message):
    painted.add_study(tmp_path, "demo/main")
    with pytest.raises(refute.RefuteError, match=message):
        call()


def test_text_stays_text_in_a_frame_and_in_a_notebook(tmp_path, language_models):
    data = {"prompts": [*AWKWARD, *PROMPTS], "seeds": [0, 2**64 - 1]}
    measure = {"positive": "positive", "negative": "negative"}
    projects.seal(tmp_path, "demo/main", sampled_plan(language_models, data=data, measure=measure))
    result = refute.run("demo", models=language_models, artifacts="elsewhere")
    scores = result.to_pandas()
    assert set(scores.prompt) == set(data["prompts"])
    assert set(scores.seed) == set(data["seeds"])
    assert scores.judge.dtype == float
    assert not scores.text.str.startswith('"').all()
    assert result.report.is_relative_to(tmp_path / "elsewhere")
    (tmp_path / "prereg/demo/main.toml").write_text('"<b>" = 1')
    page = refute.run("demo")._repr_html_()
    assert ("&lt;b&gt;" in page, page.count("<b>")) == (True, 2)
