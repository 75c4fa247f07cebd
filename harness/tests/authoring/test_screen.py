import csv
from pathlib import Path

import pytest

from refute.base.errors import ExperimentError
from refute.compute.runner import run_jobs
from refute.plan.reading import read_plan
from refute.study.experiment import Experiment
from tests.support import painted

HAT = 1563


def ranking():
    with Path("artifacts/hat/screen_main.csv").open() as file:
        return list(csv.DictReader(file))


def test_the_hat_feature_wins_on_calibration_prompts_alone(new, refute, monkeypatch):
    new()
    claim = Path("prereg/hat/_claim.toml")
    claim.write_text(claim.read_text().replace("seeds = [0, 1]", "seeds = [0]").replace("0.25, 0.5, 1.0", "0.5, 1.0"))
    prompts, render = set(), Experiment.generate_each

    def watched(experiment, pairs, *rest):
        prompts.update(prompt for prompt, *_ in pairs)
        return render(experiment, pairs, *rest)

    monkeypatch.setattr(Experiment, "generate_each", watched)
    command = f"screen hat --top 2 --features {HAT - 10}-{HAT + 10},446"
    output, rows = refute(command), ranking()
    assert "EXPLORATORY ranking of 22 features" in output
    assert prompts == set(read_plan(Path.cwd(), "hat/main", draft=True).plan.calibration.prompts)
    assert [row["pairs"] for row in rows] == ["5"] * 3 + ["2"] * 19
    assert int(rows[0]["feature"]) == HAT
    assert float(rows[0]["effect"]) > 5 > 2 > float(rows[1]["effect"])
    assert {row["status"] for row in rows} == {"exploratory"}
    assert Path("artifacts/hat/screen_main.png").is_file()
    assert not list(Path("artifacts").rglob("receipt.json")) and not Path("artifacts/_store/images").exists()

    monkeypatch.setattr("refute.study.experiment.run_jobs", lambda *_, **__: pytest.fail("worked twice"))
    assert refute(command).splitlines()[:7] == output.splitlines()[:7]
    assert not Path("artifacts/hat/screen_main-2.csv").exists()

    monkeypatch.setattr("refute.study.experiment.run_jobs", run_jobs)
    first = {path: path.read_bytes() for path in Path("artifacts/hat").iterdir()}
    assert "screen_main-2.png" in refute(f"screen hat --top 1 --features {HAT}")
    assert {path: path.read_bytes() for path in first} == first
    assert Path("artifacts/_screen/.gitignore").is_file()


def test_a_screen_writes_nothing_in_a_run_folder(new, refute):
    new()
    Path("run/sealed").mkdir(parents=True)
    Path("run/receipt.json").touch()
    assert "would damage the run" in refute("screen hat --refute-artifacts run", code=12)
    assert len(list(Path("run").iterdir())) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--features 2048", "within 0-2047"),
        ("--features 9-3", "'9-3' is not a feature"),
        ("--features 1,x", "'x' is not a feature"),
        ("--strength nan", "give a finite number"),
        ("--refute-device gpu", "use cpu, cuda"),
        ("--refute-models absent", "there is no folder absent"),
    ],
)
def test_a_bad_option_is_named(new, refute, options, message):
    new()
    assert message in refute(f"screen hat {options}", code=12)


def test_existing_images_have_nothing_to_screen(refute, tmp_path):
    painted.add_study(tmp_path, "c/s")
    assert "steers no model" in refute("screen c", code=12)


@pytest.mark.parametrize(("preset", "device"), [("lab", "cpu"), ("sdxl-turbo", "cuda")])
def test_the_options_reach_the_experiment(new, refute, monkeypatch, preset, device):
    def stop(settings, root):
        raise ExperimentError(f"{settings.device} {settings.ray} {settings.artifacts.relative_to(root)}")

    monkeypatch.setattr("refute.compute.session.Session", stop)
    new(f"--preset {preset}")
    assert f"{device} local runs/_screen" in refute("screen hat --refute-ray local --refute-artifacts runs", code=12)
