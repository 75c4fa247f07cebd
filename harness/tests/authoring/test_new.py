import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from refute import lab
from refute.models import hub
from refute.plan.reading import read_plan
from tests.support import painted

ROOT = Path(__file__).parents[3]
WEIGHTS = Path(lab.__file__).parent / "weights"
SITE = "--site down_blocks.2.attentions.1"


def plan_of(study, root=None):
    return read_plan(root or Path.cwd(), study).plan


def test_the_default_is_the_strict_study_of_the_published_models(new):
    output = new("--preset sdxl-turbo --feature 5")
    assert "pins it by its abbreviated commit" in output
    for name in ("main", "crops"):
        plan, strict = plan_of(f"hat/{name}"), plan_of(f"feature_7446_strict/{name}", ROOT)
        added = {"fake_clearance": 2} | (
            {"zoom_area": 2, "zoom_left_to": "crops", "stop_early": True} if name == "main" else {}
        )
        assert (plan.sources, plan.data) == (strict.sources, strict.data)
        assert plan.rules == strict.rules.model_copy(update=added)
        assert (plan.controls.count, plan.controls.fakes, plan.controls.sibling_cosine) == (99, 5, 0.3)
        assert plan.calibration.sensitivity.prompts("a cow") == ("a cow wearing a hat", "a cow without a hat")
        assert "pytestmark = pytest.mark.gpu" in Path(f"claims/hat/test_{name}.py").read_text()


def test_the_published_rules_are_those_of_the_replication(new):
    new("--preset sdxl-turbo --feature 5 --rules published")
    assert plan_of("hat/main").rules == plan_of("feature_7446/main", ROOT).rules
    crops, follow_up = plan_of("hat/crops"), plan_of("feature_4045/crops", ROOT)
    assert (crops.rules, crops.controls.count) == (follow_up.rules, 20)
    assert (crops.controls.fakes, crops.controls.sibling_cosine, crops.calibration.try_full_mask) == (1, None, False)


def test_the_lab_preset_pins_the_installed_weights_and_needs_no_gpu(new):
    new("--feature 1563")
    assert plan_of("hat/crops").sources == plan_of("lab_mouth/crops", ROOT).sources
    assert "gpu" not in Path("claims/hat/test_main.py").read_text()


def test_every_field_has_a_comment(new):
    new("--preset sdxl-turbo --feature 5")
    new("--feature 5 --rules published", name="other")
    for path in Path("prereg").glob("*/*.toml"):
        for table in path.read_text().split("\n\n")[1:]:
            lines = table.splitlines()
            if not (lines[1].startswith("[") and "mask" not in lines[1]):
                assert all(lines[at - 1].startswith("# ") for at, line in enumerate(lines) if line[0].isalpha()), table


def test_revisions_and_hashes_come_from_the_hub_with_no_download(new, fake_hub):
    name = "SDXL-Turbo-SAE-ldown_blocks.2.attentions.1.pt"
    fake_hub["Goodfire/SDXL-Turbo-SAE-ldown.attns.2.1"] = {name: "1" * 64}
    assert "abbreviated" not in new("--preset sdxl-turbo --feature 5")
    sae = plan_of("hat/main").featurizer
    assert (sae.revision, sae.sha256) == ("832a4656" + "f" * 32, {name: "1" * 64})


def test_a_hub_model_is_pinned_at_its_latest_commit_from_its_configs_alone(new, fake_hub, monkeypatch, tmp_path):
    files = shutil.copytree(WEIGHTS / "generator", tmp_path / "snapshot")
    names = [path.relative_to(files).as_posix() for path in files.rglob("*.*")]
    fake_hub["some/model"] = {name: hashlib.sha256(name.encode()).hexdigest() for name in names}
    for weights in files.rglob("*.safetensors"):
        weights.unlink()
    monkeypatch.setattr(hub, "snapshot_folder", lambda repo, commit: files)
    new(f"--model some/model --steps 4 --guidance 2 --size 64 {SITE} --sae-k 16 --feature 1 --sae", WEIGHTS / "sae")
    plan = plan_of("hat/main")
    assert (plan.model.revision, plan.model.steps, plan.model.guidance, plan.featurizer.features) == (
        "c" * 40,
        4,
        2,
        2048,
    )
    assert plan.model.sha256 == {name: fake_hub["some/model"][name] for name in names}


def test_a_single_direction_needs_no_feature(new, refute):
    Path("probes").mkdir()
    np.save("probes/hat.npy", np.ones(96))
    assert "refute screen" not in new(f"--sae probes/hat.npy {SITE}")
    sae = plan_of("hat/main").featurizer
    assert (sae.kind, sae.path, sae.file, sae.features) == ("direction", "probes", "hat.npy", 1)
    assert "hat/main: sealed" in refute("seal hat")


def test_a_familys_folder_is_recognised_and_checked_against_its_block(new):
    shutil.copytree(ROOT / "harness/tests/featurizers/saelens", "saes")
    assert "holds 12 checkpoints. Name one, such as --sae-file batchtopk" in new(f"--sae saes {SITE}", code=12)
    chosen = "--sae saes --sae-file topk"
    assert "needs --reads, which saelens files do not state" in new(f"{chosen} {SITE}", code=12)
    assert "has width 6, but down_blocks.2.attentions.1 has width 96" in new(f"{chosen} {SITE} --reads output", code=12)
    assert "the UNet has no block down_blocks.9" in new(f"{chosen} --site down_blocks.9 --reads output", code=12)


def test_own_prompts_hold_out_calibration_and_leave_the_reference(new):
    prompts = ["A photo of a zebra", *(f"a photo of thing {number}" for number in range(11))]
    Path("prompts.txt").write_bytes("\r\n\r\n".join(prompts).encode("utf-8-sig"))
    assert "There is no crop study" in new("--feature 5 --prompts prompts.txt")
    plan = plan_of("hat/main")
    assert (plan.data.prompts, plan.calibration.prompts) == (prompts[:7], prompts[7:])
    assert "a photo of a zebra" not in plan.reference.prompts
    new("--preset sdxl-turbo --feature 5 --prompts prompts.txt --detect 'human head' --detect face.", name="other")
    assert plan_of("other/crops").detector.queries == ["human head. face."]


def test_text_stays_text(new):
    text = '""" \'\'\' \\n \\u0041 # [rules] {0} {{x}} \x7f \u2028 \U0001f42f" \\'
    new("--feature 5", "--positive", text, "--statement", text, "--present", f"{{prompt}} {text}", "--detect", text)
    plan = plan_of("hat/crops")
    assert [plan.measure.positive, plan.statement, *plan.detector.queries] == [text] * 3
    assert plan.calibration.sensitivity.present.endswith(text)


def test_a_mask_image_is_named_from_the_project_whatever_the_current_folder(new, tmp_path, monkeypatch):
    for folder in ("prereg", "masks"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir("masks")
    Image.new("L", (8, 8), 255).save("top.png")
    assert "pytest ../claims/hat" in new("--feature 5 --mask top.png")
    assert plan_of("hat/main", tmp_path).intervention.mask.image == "masks/top.png"


def test_a_manifest_gives_the_design(new, refute):
    painted.paint(Path("images"), 4, 0, 0)
    new("--images images/manifest.csv --origin Painted. --scorer siglip")
    plan = plan_of("hat/main")
    assert (plan.data.prompts, plan.data.seeds, plan.controls.count) == (painted.PROMPTS, painted.SEEDS, 3)
    assert [scorer.repo for scorer in plan.sources.values()] == ["google/siglip-so400m-patch14-384"]
    refute("seal hat")
    assert "0_target.png" in Path("prereg/hat/main.lock.json").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--feature 2048", "intervention.feature: 2048 is out of range. Choose from 0 to 2047."),
        ("--negative 'A photo of an animal wearing a hat'", "positive and negative are the same text"),
        ("--positive hats", 'such as --present "{prompt} wearing a hat"'),
        ("--present hats", "calibration.sensitivity.present"),
        ("--statement 'two\nlines'", "must be one line"),
        ("--mask middle", "give centre, full or the path of an image"),
        ("--prompts absent.txt", "absent.txt: no such file"),
        ("--sae some/sae", "--sae needs --site"),
        (f"--sae absent.npy {SITE}", "absent.npy: no such file"),
        (f"--sae some/sae@main {SITE}", "it is not OWNER/NAME or OWNER/NAME@COMMIT"),
        (f"--sae some/sae {SITE}", "cannot get some/sae"),
        ("--model some/model", "--model needs --sae and --steps and --guidance"),
        ("--images m.csv --origin Us. --feature 3", "--feature has no use with --images"),
        ("--size 7", "size: Input should be"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(new, options, message):
    assert message in new(options, code=12)
    assert not Path("prereg").exists() and not Path("claims").exists()


@pytest.mark.parametrize("name", ["../out", "my-claim", "_hidden", 'a"b', "7"])
def test_a_name_must_suit_python(new, name):
    assert "cannot name a claim" in new(name=name, code=12)


@pytest.mark.parametrize("existing", ["prereg/hat/notes.txt", "claims/hat/test_main.py"])
def test_nothing_is_overwritten(new, existing):
    Path(existing).parent.mkdir(parents=True)
    Path(existing).write_text("mine")
    assert "exists, so nothing was written" in new(code=12)
    assert {str(path): path.read_text() for path in Path().rglob("*.*")} == {existing: "mine"}
