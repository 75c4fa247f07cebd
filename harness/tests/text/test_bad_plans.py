"""Each fault is named, by `refute seal` and by a run, before any weight of a model is read."""

import json
import shutil

import pytest

from refute.base.errors import RefuteError
from refute.models.generators import language
from refute.models.scorers import texts
from tests.support import projects
from tests.support.command import refute
from tests.support.language import PROMPTS, logit_plan, pinned, sampled_plan

NEURON = {"site": "mlp.1", "heads": None}
FAULTS = [
    (logit_plan, {"intervention": {"heads": ["1.8"]}}, "no head 1.8. A layer has heads 0 to 7"),
    (logit_plan, {"intervention": {"heads": ["3.0"]}}, "no layer 3. This model has layers 0 to 2"),
    (logit_plan, {"intervention": {"heads": [1.10]}}, "put each in quotes"),
    (logit_plan, {"intervention": {"heads": ["1.1", "1.01"]}}, "list each once"),
    (logit_plan, {"intervention": NEURON | {"neurons": [48]}}, "no neuron 1.48"),
    (
        logit_plan,
        {"intervention": {"heads": ["1.1"]}, "controls": {"count": 7}},
        "hold 7 other such sets.*Lower it to 6",
    ),
    (logit_plan, {"intervention": {"ablation": None}}, "go together"),
    (logit_plan, {"intervention": {"strength": 1.0}}, "a knockout has no strength"),
    (logit_plan, {"intervention": {"positions": [4]}}, "'the cat sat' has 4 token.*too few"),
    (logit_plan, {"measure": {"positive": " catfox"}}, r"is not one token, but \[' cat', 'fox'\]"),
    (logit_plan, {"measure": {"positive": "John"}}, "so its answer is ' John', not 'John'"),
    (logit_plan, {"data": {"prompts": [*PROMPTS, "a cat "]}, "measure": {"positive": "fox"}}, "is not one token"),
    (logit_plan, {"measure": None}, "needs two different answers"),
    (logit_plan, {"data": {"seeds": [0, 1]}}, "nothing here is random"),
    (logit_plan, {"model": {"bos": None}}, "say whether prompts get the start token"),
    (logit_plan, {"model": {"top_k": 5}}, "top_k is for sampled text"),
    (
        logit_plan,
        {"data": {"prompts": [*PROMPTS, "a" + " cat" * 127]}},
        "129 tokens long, but the model's context holds 128",
    ),
    (sampled_plan, {"data": {"prompts": [*PROMPTS, "a" + " cat" * 121]}}, "123 tokens long, and 6 more are to follow"),
    (sampled_plan, {"intervention": {"site": "residual.3"}}, "no layer 3"),
    (sampled_plan, {"intervention": {"site": "transformer.h.1"}}, 'Write "residual.LAYER"'),
    (sampled_plan, {"intervention": {"contrast": None, "embedding": " catfox"}}, "is not one token"),
    (sampled_plan, {"intervention": {"embedding": " cat"}}, "with just one of"),
    (sampled_plan, {"intervention": {"contrast": {"positive": ["the cat sat"]}}}, "data.prompts and contrast"),
    (sampled_plan, {"measure": {"positive": "happy"}}, "no label 'happy'. It has NEGATIVE, POSITIVE"),
    (sampled_plan, {"scorers": {"judge": {"kind": "entailment"}}}, "no label 'entailment'"),
    (sampled_plan, {"model": {"temperature": 0.0}}, "nothing here is random"),
    (sampled_plan, {"model": {"bos": None, "chat": "no place for it"}}, "chat"),
    (sampled_plan, {"gates": None}, "sampled text needs"),
    (
        sampled_plan,
        {"model": {"new_tokens": None}, "data": {"seeds": [0]}, "calibration": None},
        'the rules are "next_token"',
    ),
    (sampled_plan, {"measure": {"crop_scale": 1.3}}, "is for images"),
]


@pytest.fixture(autouse=True)
def no_weights(monkeypatch):
    for module in (language, texts):
        monkeypatch.setattr(module, "pretrained", lambda *_: pytest.fail("weights were loaded"))


def assert_refused(study, root, plan, message):
    projects.write_plan(root, "bad/main", plan)
    said = refute("seal", "bad", cwd=root)
    assert said.code == 12
    assert not list(root.glob("prereg/bad/*.json"))
    with pytest.raises(RefuteError, match=message) as raised:
        study(plan)
    assert str(raised.value).rpartition(".toml: ")[2] in said.text


@pytest.mark.parametrize(("plan", "changes", "message"), FAULTS, ids=[message for *_, message in FAULTS])
def test_a_fault_is_named(study, language_models, tmp_path, plan, changes, message):
    assert_refused(study, tmp_path, plan(language_models, **changes), message)


@pytest.mark.parametrize(
    ("section", "folder", "message"),
    [
        ("model", "sentiment", "BertForSequenceClassification, which is not a causal language model"),
        ("model", "mamba", "has no plain attention heads"),
        ("fluency", "gpt2", "name another model"),
        ("topic", "llama", "holds no plain encoder"),
        ("judge", "embedder", "classifies no text"),
    ],
)
def test_the_wrong_kind_of_model_is_named(study, language_models, tmp_path, section, folder, message):
    plan = (logit_plan if section == "model" else sampled_plan)(language_models)
    holder = {"model": plan, "judge": plan["scorers"]}.get(section, plan.get("gates"))
    holder[section] |= pinned(language_models / folder)
    assert_refused(study, tmp_path, plan, message)


def test_a_missing_shard_is_named(study, language_models, tmp_path):
    folder = shutil.copytree(language_models / "sharded", tmp_path / "sharded")
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    (folder / (lost := max(index["weight_map"].values()))).unlink()
    plan = logit_plan(language_models)
    plan["model"] |= pinned(folder)
    assert_refused(study, tmp_path, plan, f"names {lost}")
