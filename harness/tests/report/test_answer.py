"""What a page says first: one answer for the claim, which no study that is open or damaged lets look green."""

import re
import shlex
import shutil

import pytest

from refute.plan.deviations import record_deviation
from tests.rating.helpers import add_human, painted_project
from tests.report import runs
from tests.report.reading import answer, headline, index_rows, page, section, text
from tests.support.command import refute


def zoom_claim(root):
    runs.write(runs.seal(root))
    runs.write(runs.seal(root, "demo/crops", crops=True), effects={"target": 0}, zoom=1.34, spread=0.3)


def test_a_false_claim_leads_with_its_fail_and_the_reason(tmp_path):
    zoom_claim(tmp_path)
    runs.write(runs.seal(tmp_path, "other/main"))
    markup, rows = page(tmp_path), index_rows(tmp_path)
    reason = (
        r"The score rises by \S+ but only because the head grows 1\.\d\dx: at a fixed size the effect is -?0\.\d+\."
    )
    assert (said := re.match(f"demo: FAIL ({reason})", answer(markup)))
    assert "<title>demo: FAIL" in markup
    assert "PASS" not in answer(markup)
    assert rows["demo"] == f"FAIL demo The target opens the mouth. {said[1]}"
    assert list(rows) == ["demo", "other"]
    assert rows["other"].startswith("PASS other")
    assert refute("verify", "demo", cwd=tmp_path).headline == f"demo: FAIL. {said[1]}"


@pytest.mark.parametrize("known_from", ["the project", "the receipt"])
def test_a_sealed_study_that_has_not_run_is_named(tmp_path, known_from):
    if known_from == "the project":
        runs.write(runs.seal(tmp_path))
        runs.seal(tmp_path, "demo/crops", crops=True)
    else:
        runs.seal(tmp_path, "demo/crops", crops=True)
        runs.write(runs.seal(tmp_path))
        shutil.rmtree(tmp_path / "prereg")
    markup = page(tmp_path)
    assert answer(markup).startswith(
        "demo: INCOMPLETE The study main passes, but the claim also rests on crops (not run)."
    )
    assert headline(markup, "crops").startswith("NOT RUN")
    assert index_rows(tmp_path)["demo"].startswith("INCOMPLETE")


def test_a_check_that_awaits_raters_is_named(tmp_path):
    painted_project(tmp_path)
    add_human(tmp_path)
    markup = page(tmp_path, "paint")
    assert re.match(r"paint: INCOMPLETE .* human \(awaiting raters\)", answer(markup))
    assert headline(markup, "human").startswith("AWAITING RATERS")


def test_a_deviation_after_the_last_run_is_shown(tmp_path):
    sealed = runs.seal(tmp_path)
    runs.write(sealed)
    assert "qualify" not in answer(page(tmp_path))
    record_deviation(tmp_path, "demo/main", sealed.seal.sha256, "Two images were swapped", "The verdict")
    markup = page(tmp_path)
    assert "qualify" in answer(markup)
    assert "A deviation was recorded after this run: Two images were swapped" in headline(markup)
    assert "Seen by then: The verdict" in section(markup, "history")
    assert "Two images were swapped" in index_rows(tmp_path)["demo"]


def test_a_pass_under_an_earlier_seal_is_no_answer(tmp_path):
    runs.write(runs.seal(tmp_path))
    runs.seal(tmp_path, rules={"min_effect": {"clip": 9.0}})
    assert answer(page(tmp_path)).startswith("demo: NO VERDICT Its plan has been sealed anew")


@pytest.mark.parametrize("images", [True, False])
def test_a_page_does_not_vouch_for_a_run_that_the_index_marks_as_damaged(tmp_path, images):
    run = runs.write(runs.seal(tmp_path))
    runs.write(runs.seal(tmp_path, "demo/crops", crops=True))
    runs.write(runs.seal(tmp_path, "other/main"))
    assert answer(page(tmp_path, images=images)).startswith("demo: PASS")
    (run / "scores.csv").unlink()
    assert refute("report", "other", cwd=tmp_path).code == 0
    markup = (tmp_path / "artifacts/demo/report.html").read_text("utf-8")
    assert answer(markup).startswith("demo: NO VERDICT")
    assert headline(markup).startswith("DAMAGED")
    assert ("data:image/" in markup) == images


def test_the_commands_work_as_the_page_gives_them_wherever_the_runs_are(tmp_path):
    (project := tmp_path / "project").mkdir()
    zoom_claim(project)
    elsewhere = (project / "artifacts").rename(tmp_path / "my results")
    assert refute("report", "--artifacts", elsewhere, cwd=project).code == 0
    markup = (elsewhere / "demo/report.html").read_text("utf-8")
    assert "in the folder that holds it" in section(markup, "verify")
    export = re.search(r"<code>refute (export .*?)</code>", markup)[1]
    archive = elsewhere / "demo/ARCHIVE.zip"
    assert refute(*shlex.split(export), "--artifacts", elsewhere, "-o", archive, cwd=project).code == 0
    commands = re.findall(r"(?:<pre>|\n)refute (verify [^<\n]*)", markup)
    said = [refute(*shlex.split(text(command)), cwd=elsewhere / "demo") for command in commands]
    assert [(one.code, one.headline[:10]) for one in said] == [(0, "demo: FAIL"), (0, "demo/main:"), (0, "demo/crops")]
    assert str(tmp_path) not in markup
