"""Every command on a study of text, through the same code as for images."""

import csv
import json
import re
import shutil
from dataclasses import replace
from html import unescape

import pytest

from refute.base.tabular import write_rows
from refute.compute.text_generation import TextGeneration
from refute.plan.reading import read_plan
from refute.plan.sealing import open_sealed
from refute.receipts.runs import write_run
from refute.rules.judge import figures
from refute.rules.table import parse_table
from tests.support import projects
from tests.support.command import refute
from tests.support.language import PROMPTS, REFERENCE, logit_plan, sampled_plan

MARKUP = "=<script>a\n</script> ran"


@pytest.fixture(params=[sampled_plan, logit_plan], ids=["text", "logits"])
def plan(request, language_models):
    return request.param(language_models, data={"prompts": [MARKUP, *PROMPTS]})


@pytest.fixture
def run(plan, tmp_path):
    sealed = projects.seal(tmp_path, "demo/main", plan)
    return write_run(tmp_path / "artifacts", sealed, projects.run(sealed))


def test_a_run_verifies_exports_reproduces_and_survives_pruning(run, tmp_path):
    verdict = json.loads((run / "receipt.json").read_text())["verdict"]
    assert refute("judge", "demo/main", run / "scores.csv", cwd=tmp_path).headline.startswith(f"demo/main: {verdict}")
    assert refute("export", run, "-o", "run.zip", cwd=tmp_path).code == 0
    assert refute("verify", "run.zip", cwd=tmp_path).headline == "demo/main: verified (intact)"
    assert refute("reproduce", "run.zip", cwd=tmp_path).headline == "demo/main: the sample is reproduced"
    assert refute("store", "--prune", cwd=tmp_path).headline == "Freed 0 B."


@pytest.mark.parametrize("column", ["text", "judge", "nll"])
def test_reproduce_catches_an_invented_column(language_models, tmp_path, column):
    sealed = projects.seal(tmp_path, "demo/main", sampled_plan(language_models))
    result = projects.run(sealed)
    rows = list(csv.DictReader(result.files["scores.csv"].splitlines()))
    for row in rows:
        if row["arm"] == ("target" if column == "text" else "baseline"):
            row[column] = '" very good"' if column == "text" else float(row[column]) + 9
        elif column != "text" and row[column]:
            row[column] = float(row[column]) + 9
    result.files["scores.csv"] = write_rows(list(rows[0]), [row.values() for row in rows]).decode()
    table = parse_table(result.files["scores.csv"].encode(), tmp_path, sealed.plan)
    forged = write_run(tmp_path / "artifacts", sealed, replace(result, figures=figures(table, sealed.plan)))
    said = refute("reproduce", forged, cwd=tmp_path)
    assert said.headline == "demo/main: NOT REPRODUCED", said.text
    assert re.search(f"DIFFERS +{column}", said.text)


def test_the_report_shows_baseline_beside_edited_text_as_text(run, plan, tmp_path):
    assert refute("report", cwd=tmp_path).code == 0
    page, column = (tmp_path / "artifacts/demo/report.html").read_text(), "text" if "gates" in plan else "logits"
    with (run / "scores.csv").open() as file:
        outputs = {row["arm"]: json.loads(row[column]) for row in list(csv.DictReader(file))[:6]}
    shown = re.findall(r'<figure data-arm="(\w+)">.*?<blockquote>(.*?)</blockquote>', page, re.S)[:6]
    [figures] = json.loads((run / "receipt.json").read_text())["figures"]["scorers"].values()
    best = max((arm for arm in outputs if arm.startswith("random_")), key=figures["effects"].get)
    due = [
        (arm, outputs[arm] if column == "text" else outputs[arm]["top"])
        for arm in ("baseline", "target", "baseline", "target", best, "planted")
    ]
    assert [(arm, unescape(text)) for arm, text in shown] == [(arm, text.replace("\r", "\n")) for arm, text in due]
    assert "<script" not in page
    assert "&lt;script&gt;a" in page
    assert not re.search("image|patch|close-up", re.sub(r"<head>.*</head>", "", page, flags=re.S))


def test_a_run_resumes_to_the_same_scores(study, language_models, tmp_path, monkeypatch):
    plan, start, started = sampled_plan(language_models, model={"batch": 12}), TextGeneration.start, []
    whole = study(plan)
    shutil.rmtree(tmp_path / "artifacts")

    def interrupted(self, job):
        started.append(job)
        if len(started) == 6:
            raise KeyboardInterrupt
        return start(self, job)

    monkeypatch.setattr(TextGeneration, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        study(plan)
    resumed = study(plan)
    assert resumed.files["scores.csv"] == whole.files["scores.csv"]
    assert 0 < resumed.evidence.effort.images_made < whole.evidence.effort.images_made


def test_texts_that_were_seen_under_other_controls_are_noticed(study, language_models):
    assert not study(sampled_plan(language_models)).evidence_notes
    again = study(sampled_plan(language_models, controls={"seed": 5, "count": 4}))
    assert again.evidence.pairs_imaged_before_seal == 16
    assert again.evidence_notes[0].startswith("test texts")
    assert not study(sampled_plan(language_models, data={"seeds": [2, 3]})).evidence_notes


def test_a_rehearsal_gives_no_verdict(study, plan, tmp_path):
    result = study(plan, rehearsal=tmp_path / "rehearsal")
    assert (result.judgement.verdict, result.judgement.findings) == ("NO VERDICT", ())


def test_power_simulates_each_way_of_fooling_the_judge(plan, tmp_path):
    projects.write_plan(tmp_path, "demo/main", plan)
    said = refute("power", "demo/main", "--datasets", 20, "--no-sizes", "--json", cwd=tmp_path)
    rows = json.loads(said.text)["rows"]
    fooling = {row["breaks"]: row["verdicts"].get("PASS", 0) for row in rows if row["breaks"]}
    assert fooling == (dict.fromkeys(["subject", "repeats", "nll"], 0) if "gates" in plan else {})
    assert {row["zoom"] for row in rows} == {1}
    assert rows[0]["verdicts"].get("PASS", 0) == 0


def test_a_screen_ranks_every_head_as_a_study_of_it_would(study, language_models, tmp_path, cells):
    asked = ["a hen ran", "John sat", "the dog was", "a fox", "the hen gave", "Mary was", "it sat"]
    projects.write_plan(
        tmp_path,
        "draft/main",
        logit_plan(language_models, intervention={"heads": None}, calibration={"prompts": asked, "seeds": [0]}),
    )
    assert "ranking of 24 features" in refute("screen", "draft", "--top", 3, cwd=tmp_path).text
    with (tmp_path / "artifacts/draft/screen_main.csv").open() as file:
        best = next(csv.DictReader(file))
    gaps = cells(
        study(logit_plan(language_models, intervention={"heads": [best["feature"]]}, data={"prompts": asked})), "gap"
    )
    effect = sum(gaps[prompt, 0, "target"] - gaps[prompt, 0, "baseline"] for prompt in asked) / len(asked)
    assert float(best["effect"]) == pytest.approx(effect, abs=1e-3)


def test_new_writes_a_knockout_that_seals_and_runs(language_models, tmp_path):
    rows = [f"{prompt},cat,dog" for prompt in [*PROMPTS, "a fox", "a hen", "it sat", "John was", "Mary ran"]]
    (tmp_path / "prompts.csv").write_text("\n".join(["Prompt,Positive,Negative", *rows]))
    (tmp_path / "reference.txt").write_text("\n".join(REFERENCE))
    shutil.copytree(language_models / "llama", tmp_path / "llama")
    options = ["--model", "llama", "--heads", "1.2", "--prompts", "prompts.csv", "--reference-prompts", "reference.txt"]
    said = refute("new", "pets", *options, cwd=tmp_path)
    assert "8 pairs x 9 arms: 72 test predictions." in said.text, said.text
    assert refute("seal", "pets", cwd=tmp_path).code == 0
    sealed = open_sealed(tmp_path, "pets/main")
    assert sealed.plan.answers_to("the owl") == (" cat", " dog")
    assert [str(one.check) for one in projects.run(sealed).judgement.findings][-1] == "P4[logit_gap]"


@pytest.mark.parametrize("heads", ["7.3,8.10", "7.3 8.10"])
def test_new_gives_several_heads_all_their_controls(tmp_path, heads):
    refute("new", "two", "--heads", heads, "--next-token", "--positive", " yes", "--negative", " no", cwd=tmp_path)
    assert read_plan(tmp_path, "two/main").plan.controls.count == 20


def test_new_writes_a_contrast_from_the_preset_with_no_network(tmp_path):
    (tmp_path / "pairs.csv").write_text("positive,negative\nI am glad,I am sad\nWhat joy,What misery\n")
    said = refute(
        "new", "glad", "--contrast", "pairs.csv", "--positive", "positive", "--negative", "negative", cwd=tmp_path
    )
    assert "100 pairs x 25 arms: 2,500 test texts." in said.text, said.text
    plan = read_plan(tmp_path, "glad/main").plan
    assert (plan.model.repo, plan.scorers["judge"].kind, plan.intervention.site) == (
        "openai-community/gpt2",
        "classifier",
        "residual.6",
    )
    assert "image" not in "".join(file.read_text() for file in tmp_path.glob("prereg/glad/*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--preset gpt2 --positive a --negative b", "say what is edited"),
        ("--heads 7.3,7.9 --positive positve --negative negative", "'positve' is neither positive nor negative"),
        ("--heads 7.3,7.9", "--positive and --negative is missing"),
        ("--heads 7.3 --mask full", "--mask is for images"),
        ("--neurons 3 --positive a --negative b", "--neurons needs --site"),
        ("--preset lab --chat --positive a --negative b", "--chat is for language models"),
    ],
)
def test_new_names_a_bad_option(tmp_path, options, message):
    said = refute("new", "bad", *options.split(), cwd=tmp_path)
    assert (said.code, message in said.text) == (12, True), said.text
    assert not (tmp_path / "prereg").exists()
