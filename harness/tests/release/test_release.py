"""What release f5005f4 left in a user's project must keep working. Only the command line is used: modules move."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.support.command import refute

ROOT = Path(__file__).parents[3]
RELEASE = Path(__file__).parent / "f5005f4"
EXIT_CODES = {"PASS": 0, "FAIL": 1, "INCONCLUSIVE": 10}
SCORED = {
    "existing/main": "FAIL",
    "mouth/crops": "PASS",
    "mouth/crops_strict": "INCONCLUSIVE",
    "mouth/darkness": "INCONCLUSIVE",
    "mouth/whole": "PASS",
    "mouth/whole_strict": "PASS",
}
SCRIPTED = "mouth/human"
# The same scores give the same figures, but for the order of a sum.
SAME_SCORES = 1e-9
# The thread count moves a score by up to about 0.01, and so a difference of two by 0.02.
NEW_SCORES = 0.02
# These divide by a small spread, which magnifies any error.
MAGNIFIED = {"slope": 25, "effect_in_sd": 10}


def copy(folder, *left_out):
    shutil.copytree(RELEASE, folder, dirs_exist_ok=True)
    for name in left_out:
        shutil.rmtree(folder / name)
    return folder


def unpack_store(project):
    with ZipFile(RELEASE / "store.zip") as archive:
        archive.extractall(project / "artifacts" / "_store")


def run_claims(project):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(ROOT / name) for name in ("harness", "fixtures"))}
    command = [sys.executable, "-m", "pytest", "-p", "pytest_refute", "claims", "--tb=line"]
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    assert done.returncode == EXIT_CODES["FAIL"], done.stdout + done.stderr
    return done.stdout


def released(project, study):
    [run] = (RELEASE / "artifacts" / study).iterdir()
    return project / run.relative_to(RELEASE)


def rerun(project, study):
    runs = {file.parent for file in project.glob(f"artifacts/{study}/*/receipt.json")}
    [run] = runs - {released(project, study)}
    return run


def receipt(run):
    return json.loads((run / "receipt.json").read_text(encoding="utf-8"))


def rows(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines()))


def store_keys(run):
    return {(row["phase"], row["stage"], row["prompt"], row["seed"], row["key"]) for row in rows(run / "units.csv")}


def leaves(value, path=""):
    if not (value and isinstance(value, dict | list)):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for name, child in children for at, leaf in leaves(child, f"{path}/{name}").items()}


def numbers(findings, figures):
    by_rule = {
        f"{one['rule']}[{one['scorer']}]": {name: one[name] for name in ("outcome", "value", "threshold")}
        for one in findings
    }
    return sorted(by_rule), leaves({"findings": by_rule, "figures": figures})


def assert_as_released(study, verdict, findings, figures, tolerance):
    """A later release may reword a sentence or report more figures."""
    then = receipt(released(RELEASE, study))
    (rules, found), (expected_rules, expected) = numbers(findings, figures), numbers(then["findings"], then["figures"])
    assert verdict == then["verdict"] == SCORED[study]
    assert rules == expected_rules
    for path, value in expected.items():
        if isinstance(value, float):
            value = pytest.approx(value, abs=tolerance * MAGNIFIED.get(path.rpartition("/")[2], 1))
        assert found.get(path, "missing") == value, path


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = copy(tmp_path_factory.mktemp("release"))
    unpack_store(project)
    return project


@pytest.fixture(scope="module")
def from_nothing(tmp_path_factory):
    project = copy(tmp_path_factory.mktemp("from_nothing"), "artifacts")
    run_claims(project)
    return project


@pytest.fixture(scope="module")
def from_the_store(tmp_path_factory):
    """Every plan is run again, with one new plan that asks for the same images."""
    project = copy(tmp_path_factory.mktemp("from_the_store"))
    (project / "prereg/mouth/later.toml").write_text(
        'format = 1\ninherits = ["whole.toml"]\n\n[rules]\nmin_seed_effect = 0.5\n'
    )
    module = (project / "claims/mouth/test_whole.py").read_text()
    (project / "claims/mouth/test_later.py").write_text(module.replace("mouth/whole", "mouth/later"))
    sealed = refute("seal", "mouth/later", cwd=project)
    assert sealed.code == 0, sealed.text
    # Unpacked after the seal, so that only the times which the release recorded can show that the images came first.
    unpack_store(project)
    return project, run_claims(project)


@pytest.fixture(params=[((), "intact"), (("--key", "signing-key.pub"), "intact, signed")], ids=["no key", "key"])
def trust(request):
    return request.param


@pytest.mark.parametrize("study", SCORED)
def test_a_run_verifies(study, project, trust):
    options, levels = trust
    said = refute("verify", released(project, study), "--run-plan-code", *options, cwd=project)
    assert (said.code, said.headline) == (0, f"{study}: verified ({levels})"), said.text
    assert f"verdict: {SCORED[study]}" in said.text
    assert re.search(r"hashes of [1-9]\d* images", said.text)


def test_scripted_answers_verify_and_still_give_no_verdict(project, trust):
    options, levels = trust
    said = refute("verify", released(project, SCRIPTED), *options, cwd=project)
    assert (said.code, said.headline) == (12, f"{SCRIPTED}: NO VERDICT to confirm (the files are {levels})"), said.text


def test_the_export_verifies_away_from_its_project(tmp_path, trust):
    options, levels = trust
    for name in ("export.zip", "signing-key.pub"):
        shutil.copy(RELEASE / name, tmp_path)
    said = refute("verify", "export.zip", *options, cwd=tmp_path)
    assert (said.code, said.headline) == (0, f"existing/main: verified ({levels})"), said.text
    assert "hashes of 12 images" in said.text


def test_the_report_shows_every_verdict(project):
    said = refute("report", cwd=project)
    assert said.code == 0, said.text
    pages = {
        claim: (project / "artifacts" / claim / "report.html").read_text(encoding="utf-8")
        for claim in ("existing", "mouth")
    }
    shown = {
        f"{claim}/{name}": verdict
        for claim, page in pages.items()
        for name, verdict in re.findall(r'data-study="(\w+)".*?class="badge[^"]*">([^<]*)<', page, re.S)
    }
    assert shown == SCORED | {SCRIPTED: "NO VERDICT"}
    assert "scripted answers" in pages["mouth"]
    for page in (*pages.values(), (project / "artifacts/index.html").read_text(encoding="utf-8")):
        assert "DAMAGED" not in page


@pytest.mark.parametrize("study", SCORED)
def test_a_score_table_is_judged_to_its_receipt(study, project):
    said = refute("judge", study, released(project, study) / "scores.csv", "--json", cwd=project)
    assert said.code == EXIT_CODES[SCORED[study]], said.text
    now = json.loads(said.text)
    assert_as_released(study, now["verdict"], now["rules"], now["figures"], SAME_SCORES)


@pytest.mark.parametrize("study", SCORED)
@pytest.mark.slow
def test_a_rerun_with_an_empty_store_gives_the_same_result(study, from_nothing):
    now = receipt(rerun(from_nothing, study))
    assert_as_released(study, now["verdict"], now["findings"], now["figures"], NEW_SCORES)


@pytest.mark.parametrize("study", SCORED)
@pytest.mark.slow
def test_a_rerun_uses_the_keys_of_the_release(study, from_the_store):
    project, _ = from_the_store
    run = rerun(project, study)
    assert store_keys(run) == store_keys(released(project, study))
    now = receipt(run)
    assert_as_released(study, now["verdict"], now["findings"], now["figures"], SAME_SCORES)


@pytest.mark.slow
def test_a_rerun_remakes_nothing(from_the_store):
    project, output = from_the_store
    assert output.count("Every test image and score came from the store.") == len(SCORED) + 1
    assert {receipt(rerun(project, study))["evidence"]["effort"]["images_made"] for study in SCORED} == {0}
    store = project / "artifacts/_store"
    with ZipFile(RELEASE / "store.zip") as archive:
        # An entry records when it was made, so one that was remade would differ.
        assert [name for name in archive.namelist() if (store / name).read_bytes() != archive.read(name)] == []


@pytest.mark.slow
def test_a_new_plan_is_told_that_the_stored_images_came_before_its_seal(from_the_store):
    project, output = from_the_store
    note = "test images and scores existed before the plan was sealed"
    [run] = project.glob("artifacts/mouth/later/*/receipt.json")
    now = receipt(run.parent)
    assert note in now["notes"]
    assert (now["evidence"]["pairs_imaged_before_seal"], now["evidence"]["pairs_scored_before_seal"]) == (14, 14)
    assert re.search(f"^mouth/later: PASS.*{note}", output, re.M)
    assert note not in receipt(rerun(project, "mouth/whole"))["notes"]


def test_a_run_is_reproduced(project):
    run = released(project, "mouth/crops_strict")
    said = refute("reproduce", run, "--pairs", 2, "--sample-seed", 0, cwd=project)
    assert (said.code, said.headline) == (0, "mouth/crops_strict: the sample is reproduced"), said.text
