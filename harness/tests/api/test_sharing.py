"""A claim's archive: every study travels with it, and so does its history."""

import json
import shutil
import zipfile

import pytest

import refute
from tests.receipts.helpers import run_study
from tests.support import painted
from tests.support.command import refute as command


@pytest.fixture(scope="module")
def made_once(tmp_path_factory):
    """`main` passes, and `crops` fails."""
    root = tmp_path_factory.mktemp("claim")
    painted.add_study(root, "demo/main")
    painted.add_study(root, "demo/crops", crops=True, target=0)
    refute.run(root / "claims/demo")
    return root


@pytest.fixture
def root(made_once, tmp_path):
    return shutil.copytree(made_once, tmp_path / "project")


def export(root, name="demo", *options):
    said = command("export", name, "-o", archive := root.parent / "claim.zip", *options, cwd=root)
    assert said.code == 0, said.text
    return archive


@pytest.mark.parametrize("name", ["demo", "demo/main", "claims/demo", "prereg/demo/main.toml"])
def test_trap_a_pass_does_not_travel_without_its_siblings_fail(root, name):
    said = command("verify", export(root, name))
    assert said.code == 0
    assert said.headline.startswith("demo: FAIL. The study main passes, but crops does not.")


def test_trap_a_study_that_is_cut_out_of_the_archive_is_missed(root, tmp_path):
    zipfile.ZipFile(export(root)).extractall(folder := tmp_path / "unpacked")
    shutil.rmtree(folder / "runs/crops")
    index = json.loads((folder / "evidence.json").read_text())
    del index["studies"]["crops"]
    (folder / "evidence.json").write_text(json.dumps(index))
    said = command("verify", folder)
    assert said.code == 12
    assert (
        said.headline
        == "demo: INCOMPLETE. The study main passes, but the claim also rests on crops (no run of it is here)."
    )
    shutil.copytree(folder / "runs/main", folder / "runs/crops")
    said = command("verify", folder)
    assert (said.code, "is of demo/main, where one of demo/crops is due" in said.text) == (1, True)


def test_one_run_or_one_study_names_the_others(root):
    (run,) = root.glob("artifacts/demo/main/*")
    for evidence in (run, "demo/main", export(root, run)):
        said = command("verify", evidence, cwd=root)
        assert (said.code, "other studies, whose verdicts count too: demo/crops" in said.text) == (0, True)


def test_a_study_with_no_run_under_its_seal_withholds_the_verdict(root):
    painted.add_study(root, "demo/later")
    said = command("verify", archive := export(root))
    assert (said.code, "later (no run of it is here)" in said.headline) == (12, True)
    assert command("reproduce", archive, "--run-plan-code", "--pairs", 1, cwd=root).code == 12
    archive.unlink()
    run_study(root, "demo/later")
    (root / "prereg/demo/crops.seal.json").unlink()
    with (root / "prereg/demo/crops.toml").open("a") as plan:
        plan.write("# Changed.\n")
    refute.seal(root / "claims/demo")
    said = command("verify", export(root))
    assert (said.code, "sealed anew since this run" in said.text) == (12, True)


def test_the_history_travels_even_where_no_receipt_names_it(root):
    (first,) = root.glob("artifacts/demo/main/*")
    run_study(root, "demo/main")
    run_study(root, "demo/main")
    (first / "receipt.json").unlink()
    first.rename(first.with_name(f"{first.name} aux: mine"))
    archive = export(root)
    assert sum(name.startswith("history/main/") for name in zipfile.ZipFile(archive).namelist()) == 2
    assert "lost its receipt" in command("verify", archive).text


def test_a_damaged_study_is_not_left_out(root):
    next(root.glob("artifacts/demo/crops/*/scores.csv")).write_text("")
    assert "is not intact" in command("export", "demo", cwd=root).text
    said = command("verify", "demo", cwd=root)
    assert (said.code, said.headline) == (1, "demo: NOT VERIFIED")


def test_every_study_is_reproduced_from_the_archive_or_by_name(root):
    for evidence, studies in [(export(root, "demo", "--images"), 2), ("demo", 2), ("demo/crops", 1)]:
        said = command("reproduce", evidence, "--run-plan-code", "--pairs", 1, cwd=root)
        assert (said.code, said.text.count("the sample is reproduced")) == (0, studies)


def test_one_signed_log_covers_every_study(root, tmp_path):
    assert command("sign", "--private-key", tmp_path / "key.pem", cwd=root).code == 0
    said = command("verify", export(root), "--key", tmp_path / "key.pub")
    assert (said.code, said.text.count("verified (intact, signed)")) == (0, 2)
