"""From outside: the `refute rate` commands, and the study under pytest."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

# pytester unloads whatever a run was the first to import, and the plugin's modules must be loaded only once.
import pytest_refute.conclusions
import pytest_refute.experiments  # noqa: F401
from refute.cli import build_app
from refute.plan.sealing import open_sealed
from refute.rating.key import rated_pairs
from refute.rating.packet import pack
from refute.receipts.runs import find_runs
from refute.rules.judge import listed_checks
from tests.rating import helpers

CHECKOUT = Path(__file__).parents[3]


@pytest.fixture
def run_pytest(root, pytester, monkeypatch):
    monkeypatch.chdir(root)
    plugins = ["--disable-plugin-autoload", "-p", "pytest_refute", "--import-mode=importlib"]
    return lambda *arguments: pytester.runpytest_inprocess(*plugins, *arguments)


def rate(*arguments):
    return CliRunner().invoke(build_app(), ["rate", *map(str, arguments)], catch_exceptions=False)


def test_pack_replace_and_score(root, monkeypatch):
    monkeypatch.chdir(root)
    custody = helpers.add_human(root, raters=["rater_1", "rater_2"])
    assert "packed 20 pairs for rater_1, rater_2" in rate("pack", helpers.STUDY, "--out", "out").output
    assert (root / "out/index.html").is_file()
    key = custody.open(custody.register()).key
    waiting = rate("score", helpers.STUDY, helpers.save(root, helpers.answers(key, wrong=range(8))))
    assert (waiting.exit_code, waiting.output.splitlines()[0]) == (12, "paint/human: awaiting raters")
    assert find_runs(custody.artifacts, "paint", "human") == []
    assert rate("replace", helpers.STUDY, "rater_2", "rater_3", "--why", "Away.", "--seen", "None.").exit_code == 0
    scored = rate("score", helpers.STUDY, helpers.save(root, helpers.answers(key, "rater_3", wrong=range(8))))
    assert (scored.exit_code, scored.output.splitlines()[0]) == (
        1,
        "paint/human: FAIL (rater_2 was replaced by rater_3)",
    )
    assert len(find_runs(custody.artifacts, "paint", "human")) == 1
    assert scored.output.splitlines()[-1] == f"  Report: {custody.artifacts / 'paint/report.html'}"
    assert "rater_2 was replaced by rater_3" in (custody.artifacts / "paint/report.html").read_text().lower()


def test_scoring_needs_no_torch(root):
    key = pack(helpers.add_human(root)).dossier.key
    script = "import sys; sys.modules['torch'] = None; from refute.cli import main; main()"
    command = [sys.executable, "-c", script, "rate", "score", helpers.STUDY, helpers.save(root, helpers.answers(key))]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr, done.stdout.splitlines()[0]) == (0, "", "paint/human: PASS")


@pytest.mark.parametrize(("given", "code"), [("claims/paint", 0), ("claims/paint/test_human.py", 12)])
def test_awaiting_raters_sets_an_exit_code_only_alone(root, run_pytest, given, code):
    helpers.add_human(root)
    shutil.rmtree(root / "artifacts")
    result = run_pytest(given)
    result.stdout.fnmatch_lines(["paint/human: awaiting raters", "*`refute rate pack paint/human`*"])
    assert result.ret == code


def test_a_clone_without_the_key_still_awaits_raters(root, run_pytest):
    pack(helpers.add_human(root))
    shutil.rmtree(root / "artifacts")
    run_pytest("claims/paint/test_human.py").stdout.fnmatch_lines(["paint/human: awaiting raters"])


@pytest.mark.parametrize(
    ("wrong", "verdict", "code", "outcomes"),
    [
        ([()], "PASS", 0, {"passed": 3}),
        ([range(16)], "FAIL", 1, {"failed": 3}),
        ([(), range(16)], "INCONCLUSIVE", 10, {"failed": 4}),
    ],
)
def test_the_pytest_outcome_is_the_verdict(root, run_pytest, wrong, verdict, code, outcomes):
    helpers.human_run(root, *wrong)
    result = run_pytest("claims/paint/test_human.py")
    result.stdout.fnmatch_lines([f"paint/human: {verdict}", "*Receipt: *"])
    result.assert_outcomes(**outcomes)
    assert result.ret == code


def test_a_rehearsal_gives_no_verdict_though_answers_are_in(root, run_pytest):
    helpers.human_run(root)
    result = run_pytest("claims/paint/test_human.py", "--refute-rehearse")
    result.stdout.fnmatch_lines(["paint/human: not rehearsed"])
    assert result.ret == 12
    assert len(find_runs(root / "artifacts", "paint", "human")) == 1


def test_the_shipped_plan_has_the_published_design():
    sealed = open_sealed(CHECKOUT, "feature_7446/human")
    assert (len(rated_pairs(sealed)), sealed.plan.catch_pairs) == (100, 8)
    assert [str(check) for check in listed_checks(sealed.plan)] == ["H1", "H2"]
