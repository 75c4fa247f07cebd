import pytest

from refute.base import limits
from refute.base.errors import PlanError
from refute.plan.reading import MAX_INHERITED_FILES, MOST_PROBLEMS, read_plan
from tests.support import projects

DIRECTION = {"kind": "direction", "path": "probe", "sha256": {"d.npy": "0" * 64}, "file": "d.npy", "features": 1}
FAULTS = {
    "intervention.featur: is not a key here. Did you mean feature?": {"intervention": {"featur": 1}},
    "Rules: is not a key here. Did you mean rules?": {"Rules": {}},
    "rules.min_efect: is not a key here. Did you mean min_effect?": {"rules": {"min_efect": {"clip": 9.0}}},
    "intervention.feature: 10240 is out of range. Choose from 0 to 10239.": {"intervention": {"feature": 10240}},
    "intervention.feature: Input should be a valid integer, not '7'": {"intervention": {"feature": "7"}},
    "intervention.feature: Input should be a valid integer, not True": {"intervention": {"feature": True}},
    "intervention: give either magnitude or strength": {"intervention": {"strength": 2.0}},
    "intervention.magnitude: Input should be a finite number": {"intervention": {"magnitude": float("nan")}},
    "intervention.at_steps: choose from 0 to 0": {"intervention": {"at_steps": [1]}},
    "intervention.mask: box is [left, top": {"intervention": {"mask": {"box": [0.8, 0.0, 0.2, 1.0]}}},
    "data.prompts and calibration.prompts share 'a photo of a goat'": {
        "data": {"prompts": ["A photo  of a GOAT", "x"]}
    },
    "data.prompts and reference.prompts share 'a photo of a zebra'": {"data": {"prompts": ["a photo of a zebra", "x"]}},
    "data.prompts: 'café' appears 2 times": {"data": {"prompts": ["caf\u00e9", "cafe\u0301"]}},
    "data.prompts: uncertainty is measured between prompts": {"data": {"prompts": ["one"]}},
    "data.prompts.1: must be one line of text": {"data": {"prompts": ["one", "two\nthree"]}},
    "data.seeds: 0 and 4294967296 share their low 32 bits": {"data": {"seeds": [0, 2**32]}},
    "controls.named: 7446 is the claimed feature": {"controls": {"named": [7446]}},
    "measure: positive and negative are the same text": {"measure": {"positive": "A cat", "negative": "a cat"}},
    "measure.crop_scale is required with a detector, and has no use": {"measure": {"crop_scale": 1.3}},
    "model.revision: String should match": {"model": {"revision": "main"}},
    "featurizer.kind: Input should be 'goodfire'": {"featurizer": {"kind": "Goodfire"}},
    "featurizer: a direction's file is one of .safetensors, .npy": {
        "without": ["featurizer"],
        "featurizer": DIRECTION | {"file": "d.pkl"},
    },
    "featurizer: a local model needs the sha256": {"without": "featurizer", "featurizer": DIRECTION | {"sha256": {}}},
    "rules.own.mine: must be a path inside the project": {"rules": {"own": {"mine": "../rule.py:f"}}},
    "rules.family.members: add mine/study": {"rules": {"family": {"members": ["a/b", "c/d"], "alpha": 0.1}}},
    "format: this version of refute reads format 1, not 2": {"format": 2},
    "without: detector is not among the inherited settings": {"without": ["detector"]},
    "without: model.size.x is not among": {"without": ["model.size.x"]},
    "inherits: list names": {"inherits": 3},
    "inherits: there is no file": {"inherits": ["absent.toml"]},
    "inherits: study.toml inherits from itself": {"inherits": ["study.toml"]},
    "data.prompts: List should have at most 1000": {"data": {"prompts": [str(n) for n in range(1001)]}},
    "controls.count: Input should be less than or equal to 1000": {"controls": {"count": 1001}},
    "data: 2,006,000 images is over the limit": {
        "data": {"seeds": list(range(100))},
        "controls": {"count": limits.CONTROLS},
    },
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_gets_its_file_field_and_fix(read, root, message):
    with pytest.raises(PlanError) as error:
        read(**FAULTS[message])
    assert f"{root / 'prereg/mine/study.toml'}: {message}" in str(error.value)


@pytest.mark.parametrize("typed", ["featur = 7446", "feature = 99999"])
def test_a_fault_in_an_inherited_file_names_that_file(read, root, typed):
    shared = root / "prereg/feature_7446/_images.toml"
    shared.write_text(shared.read_text().replace("feature = 7446", typed))
    with pytest.raises(PlanError, match=r"_images\.toml: intervention\.featur"):
        read()


def test_tables_merge_lists_are_replaced_and_history_is_not_inherited(read):
    plan = read("amendment_3", data={"seeds": [7]}, rules={"min_effect": {"clip": 3}})
    assert (plan.data.seeds, len(plan.data.prompts)) == ([7], 20)
    assert (plan.rules.min_effect, plan.rules.min_effect_in_sd) == ({"clip": 3.0}, {"siglip": 0.5})
    assert (plan.amendment, plan.published) == (None, {})


def test_a_shared_base_does_not_undo_a_change(read, root):
    for name, changes in {"_a": {"data": {"seeds": [7]}}, "_b": {"controls": {"count": 30}}}.items():
        projects.write_plan(root, f"mine/{name}", {"inherits": ["../feature_7446/main.toml"]} | changes)
    plan = read(inherits=["_a.toml", "_b.toml"])
    assert (plan.data.seeds, plan.controls.count) == ([7], 30)


def test_without_takes_inherited_settings_away(read):
    owl = {"kind": "owl", "repo": "a/b", "revision": "a" * 40, "queries": ["head"], "threshold": 0.1}
    plan = read(
        "amendment_3", without=["detector", "intervention.magnitude"], detector=owl, intervention={"strength": -2}
    )
    assert (plan.detector.sha256, plan.detector.text_threshold) == ({}, None)
    assert (plan.intervention.magnitude, repr(plan.intervention.strength), plan.intervention.feature) == (
        None,
        "-2.0",
        7446,
    )


def test_inheritance_stays_in_the_project_and_within_its_limit(read, root):
    with pytest.raises(PlanError, match="is outside the project"):
        read(inherits=["../../../other.toml"])
    for depth in range(MAX_INHERITED_FILES + 1):
        projects.write_plan(root, f"mine/_{depth}", {"inherits": [f"_{depth + 1}.toml"] * 2})
    with pytest.raises(PlanError, match="over the limit of 32 files"):
        read(inherits="_0.toml")


def test_a_file_as_windows_saves_it_reads_the_same(root):
    path, clean = root / "prereg/feature_7446/_images.toml", read_plan(root, "feature_7446/main").plan
    path.write_bytes(
        path.read_text().replace("../_shared/", "..\\\\_shared\\\\").replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert read_plan(root, "feature_7446/main").plan.model_dump() == clean.model_dump()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("format =\u00a01".encode(), r"not valid TOML.*line 1.*'format =\\xa01'"),
        ("format = 1".encode("utf-16"), "Save the file as UTF-8"),
        (b"a = " + b"[" * 100_000, "not valid TOML"),
        (b"#" * (limits.PLAN_BYTES + 1), "over the limit of 1 MiB"),
    ],
    ids=["no-break space", "utf-16", "deep", "large"],
)
def test_an_unreadable_file_names_the_cause(root, data, message):
    (root / "prereg/feature_7446/main.toml").write_bytes(data)
    with pytest.raises(PlanError, match=message):
        read_plan(root, "feature_7446/main")


def test_many_faults_are_cut_short(read):
    with pytest.raises(PlanError, match=f"and {500 - MOST_PROBLEMS} more"):
        read(data={"seeds": ["x"] * 500})


def test_a_misspelt_study_or_absent_file_is_named(read, root):
    with pytest.raises(PlanError, match="Did you mean feature_7446/main"):
        read_plan(root, "feature_7446/mian")
    with pytest.raises(PlanError, match=r"study\.toml names rule\.py, but there is no such file"):
        read(rules={"own": {"mine": "rule.py:f"}})
