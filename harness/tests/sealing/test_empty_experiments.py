"""An experiment that tests nothing has no verdict. An honest edit that does nothing has FAIL."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

from refute.authoring.empty_plans import empty_checks
from refute.base.errors import ExperimentError, PlanError
from refute.plan.images import ImagePlan
from refute.plan.reading import read_plan
from refute.plan.text import TextPlan
from tests.support import command, language, painted, projects

PAIRS = range(len(painted.PROMPTS) * len(painted.SEEDS))
COPIES = {
    "baseline has duplicate images": [(f"0_{arm}", f"{at}_{arm}") for at in PAIRS[1:] for arm in painted.ARMS],
    "target has duplicate images": [("0_target", f"{at}_target") for at in PAIRS[1:]],
    "are duplicates of": [("0_baseline", "1_baseline"), ("0_target", "1_target")],
    "baseline and planted are identical": [(f"{at}_baseline", f"{at}_planted") for at in PAIRS[1:]],
    "baseline and target are identical": [(f"{at}_baseline", f"{at}_target") for at in PAIRS],
    "random_1 and random_2 are identical": [(f"{at}_random_1", f"{at}_random_2") for at in PAIRS],
}
MEASURES = """
from readers import Colour

class NoSubject(Colour):
    def similarity(self, image, texts):
        return super().similarity(image, texts)[:2] + [0] * (len(texts) - 2)

class PromptOnly(Colour):
    def similarity(self, image, texts):
        return super().similarity(image, texts)[:2] + [int(text[-1]) / 10 for text in texts[2:]]

class Constant(Colour):
    def similarity(self, image, texts):
        return [0.5] + super().similarity(image, texts)[1:]

class Zero:
    def __init__(self, folder, device):
        pass

    def score(self, texts, prompts):
        return [0] * len(texts)
"""


@pytest.mark.parametrize("cause", COPIES)
def test_copied_images_get_no_verdict_and_no_seal(tmp_path, cause):
    sealed, folder = painted.add_study(tmp_path, "c/s"), tmp_path / "images/c/s"
    for source, copy in COPIES[cause]:
        shutil.copy(folder / f"{source}.png", folder / f"{copy}.png")
    with pytest.raises(ExperimentError, match=cause):
        projects.run(sealed)
    with pytest.raises(PlanError, match=cause):
        projects.seal_fully(tmp_path, "c/again", {"inherits": "s.toml"})


@pytest.mark.parametrize(
    ("scorer", "limit", "cause"),
    [
        ("NoSubject", 5.0, "the gate on the subject cannot fail"),
        ("PromptOnly", 5.0, "the gate on the subject cannot fail"),
        ("Constant", 5.0, "the scorer clip is constant"),
        ("Colour", 150.0, "no cosine could fall by the 150 points"),
    ],
)
def test_a_measure_that_cannot_fail_gets_no_verdict(tmp_path, scorer, limit, cause):
    (tmp_path / "own.py").write_text(MEASURES)
    changes = {"scorers": {"clip": {"code": f"own.py:{scorer}"}}, "rules": {"max_subject_drop": limit}}
    with pytest.raises(ExperimentError, match=cause):
        projects.run(painted.add_study(tmp_path, "c/s", **changes))


@pytest.mark.parametrize(
    ("cells", "code", "said"),
    [
        (lambda at, arm: (at + 4 * (arm == 1) + arm / 10, 20 + arm), 0, "PASS"),
        (lambda at, arm: (at + arm / 10 * (arm != 1), 20 + arm * (arm != 1)), 1, "FAIL"),
        (lambda at, arm: (at + 4 * (arm == 1) + arm / 10, 0), 12, "subject is the same in every arm"),
        (lambda at, arm: (at + 4 * (arm == 1), 20 + (arm == 1)), 12, "every control is identical to its baseline"),
        (lambda at, arm: (at + 4 * (arm == 1) + (arm > 2), 20 + (arm > 2)), 12, "planted is identical"),
        (lambda at, arm: (at, 20), 12, "every arm is identical"),
    ],
)
def test_a_table_from_elsewhere_is_held_to_the_same(tmp_path, models, cells, code, said):
    design = {"data": {"prompts": painted.PROMPTS}, "controls": {"count": 3}}
    plan = projects.seal(tmp_path, "c/s", projects.whole_image_plan(models, **design)).plan
    rows = [
        ",".join(map(str, [*pair, arm, *cells(at, index)]))
        for at, pair in enumerate(plan.data.pairs())
        for index, arm in enumerate(painted.ARMS)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["prompt,seed,arm,clip,subject", *rows]))
    ending, text = command.refute("judge", "c/s", "t.csv", cwd=tmp_path)
    assert (ending, said in text) == (code, True), text


@pytest.mark.parametrize("strength", [0.0, 1e-9])
def test_an_image_edit_too_faint_to_show_fails(tmp_path, models, strength):
    sealed = projects.seal(tmp_path, "c/s", projects.whole_image_plan(models, intervention={"strength": strength}))
    assert projects.run(sealed, models).judgement.verdict == "FAIL"


def test_a_constant_judge_of_text_gets_no_verdict_unless_no_text_changed(tmp_path, language_models):
    (tmp_path / "readers.py").write_text(painted.READERS)
    (tmp_path / "own.py").write_text(MEASURES)
    plan = language.sampled_plan(language_models) | {"scorers": {"judge": {"kind": "custom", "code": "own.py:Zero"}}}
    with pytest.raises(ExperimentError, match="the scorer judge is constant"):
        projects.run(projects.seal(tmp_path, "c/blind", plan))
    faint = projects.merged(plan, {"intervention": {"strength": 1e-7}})
    assert projects.run(projects.seal(tmp_path, "c/faint", faint)).judgement.verdict == "FAIL"


def test_a_neuron_that_is_off_fails(tmp_path, language_models):
    folder = shutil.copytree(language_models / "gpt2", tmp_path / "models/gpt2")
    tensors = {name: one.clone() for name, one in load_file(folder / "model.safetensors").items()}
    tensors["transformer.h.1.mlp.c_fc.weight"][:, 3] = 0
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    edit = {"site": "mlp.1", "heads": None, "neurons": [3], "ablation": "zero"}
    result = projects.run(projects.seal(tmp_path, "c/s", language.logit_plan(folder.parent, intervention=edit)))
    assert (result.judgement.verdict, result.figures["scorers"]["gap"]["effects"]["target"]) == ("FAIL", 0)


def test_an_edit_that_cannot_reach_the_logits_gets_no_verdict(tmp_path, language_models):
    plan = language.logit_plan(language_models, intervention={"heads": ["2.1"], "positions": [1]})
    with pytest.raises(ExperimentError, match="the edit never reached the predictions"):
        projects.run(projects.seal(tmp_path, "c/s", plan))


def test_plans_whose_checks_cannot_fail_are_found(models, language_models):
    def first(kind, plan):
        return next(empty_checks(kind.model_validate(plan)), "")

    crops = projects.crop_plan(models)
    assert not first(ImagePlan, crops) and not first(TextPlan, language.sampled_plan(language_models))
    twice = {"scorers": {"siglip": crops["scorers"]["clip"] | {"repo": "other/name"}}}
    assert "same model as scorers.clip" in first(ImagePlan, projects.merged(crops, twice))
    assert "max_dropped_pairs" in first(ImagePlan, projects.crop_plan(models, rules={"max_dropped_pairs": 4}))
    limits = {"max_subject_drop": 200.0, "min_seed_effect": -100.0, "max_nll_rise": 1e3, "max_repeats_rise": 0.9}
    for field, limit in limits.items():
        assert field in first(TextPlan, language.sampled_plan(language_models, rules={field: limit}))


def test_the_same_model_as_both_detectors_is_not_sealed(tmp_path):
    options = ["--preset", "lab", "--feature", 1, "--positive", "a photo of an animal wearing a hat"]
    command.refute("new", "hat", *options, "--negative", "a photo of an animal without a hat", cwd=tmp_path)
    plan = read_plan(tmp_path, "hat/crops").plan
    same = {
        "inherits": "crops.toml",
        "without": "detector_2",
        "detector_2": plan.detector.model_dump(exclude_none=True),
    }
    with pytest.raises(PlanError, match="detector_2 is the same model as detector"):
        projects.seal_fully(tmp_path, "hat/same", same)


@pytest.mark.parametrize(("name", "crops"), [("box_score", True), ("box_left", True), ("file_sha256", False)])
def test_a_scorer_may_not_take_a_columns_name(tmp_path, name, crops):
    changes = {"scorers": {"clip": None, name: painted.COLOUR}, "rules": {"min_effect": {"clip": None, name: 1.0}}}
    with pytest.raises(PlanError, match=f"scorers.{name}: the score table uses that name"):
        projects.run(painted.add_study(tmp_path, "c/s", crops=crops, **changes))
    with pytest.raises(PlanError, match=f"scorers.{name}"):
        projects.seal_fully(tmp_path, "c/again", {"inherits": "s.toml"})
