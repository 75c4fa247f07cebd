"""Each edit's controls are its like, and SAEs are read at the site and in the form that they were trained on."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from refute.base.errors import ModelError
from refute.models.arms import Arm
from refute.models.edits import Basis
from refute.plan.design import Controls
from refute.study.controls import layer_matched
from tests.support.language import REFERENCE, logit_plan, pinned, sampled_plan
from tests.text import by_hand

FEATURES = 64


def test_trap_random_directions_share_the_covariance_of_the_activations():
    rng = np.random.default_rng(0)
    activations = torch.from_numpy(rng.standard_normal((200, 4)) @ rng.standard_normal((4, 4)) * [9, 3, 1, 0.1] + 50)
    basis = Basis(4, torch.device("cpu"), None, activations)
    drawn = torch.stack([basis.direction(Arm("", random=(0, stream))) for stream in range(4000)]) / 199**0.5
    scale = activations.std(0)
    assert (drawn.mean(0) / scale).abs().max() < 0.06
    torch.testing.assert_close((drawn / scale).T.cov(), activations.T.corrcoef(), atol=0.07, rtol=0)


@given(st.sets(st.integers(0, 47), min_size=2, max_size=5), st.integers(0, 99))
def test_control_heads_are_distinct_sets_from_the_same_layers(claimed, seed):
    sets = layer_matched(sorted(claimed), 12, Controls(count=10, seed=seed, planted_seed=seed))
    assert len(set(sets)) == 11
    for one in sets:
        assert not claimed & set(one)
        assert [unit // 12 for unit in sorted(set(one))] == [unit // 12 for unit in sorted(claimed)]


def test_the_receipt_names_each_arms_heads(study, language_models):
    units = study(logit_plan(language_models)).evidence.steering.units
    assert units.pop("target") == ["0.1", "1.2"]
    assert list(units) == ["planted", "random_0", "random_1", "random_2"]
    assert all([head[0] for head in heads] == ["0", "1"] for heads in units.values())


def test_a_neuron_can_be_raised_against_others_of_its_layer(study, language_models, cells):
    adding = {"edit": "add", "ablation": None, "site": "mlp.1", "heads": None, "neurons": [7], "magnitude": 5.0}
    result = study(logit_plan(language_models, intervention=adding))
    model, tokenizer = by_hand.load(language_models / "gpt2")
    model.transformer.h[1].mlp.c_proj.register_forward_pre_hook(lambda _, x: (x[0][0, -1, 7].add_(5), None)[1])
    logits = model(torch.tensor([[0, *tokenizer("the owl").input_ids]])).logits[0, -1]
    gap = float(logits[tokenizer(" cat").input_ids] - logits[tokenizer(" dog").input_ids])
    assert cells(result, "gap")["the owl", 0, "target"] == pytest.approx(gap, abs=1e-4)
    assert len({tuple(units) for units in result.evidence.steering.units.values()}) == 5


def write_sae(folder, kind, **stated):
    folder.mkdir(parents=True)
    encoder = torch.randn(FEATURES, 32, generator=torch.Generator().manual_seed(0)) + 0.5
    biases = {"b_dec": torch.zeros(32), "W_dec": encoder.clone()}
    if kind == "saelens":
        config = {"architecture": "standard", "d_in": 32, "d_sae": FEATURES, "metadata": stated}
        tensors = {"W_enc": encoder.T.contiguous(), "b_enc": torch.zeros(FEATURES)}
        save_file(biases | tensors, folder / "sae_weights.safetensors")
    else:
        config = {"d_in": 32, "num_latents": FEATURES, "k": FEATURES, "activation": "topk", "transcode": False}
        save_file(
            biases | {"encoder.weight": encoder, "encoder.bias": torch.zeros(FEATURES)}, folder / "sae.safetensors"
        )
    (folder / "cfg.json").write_text(json.dumps(config))
    return encoder


def sae_plan(models, folder, kind, reads):
    featurizer = pinned(folder) | {"kind": kind, "features": FEATURES, "reads": reads}
    return sampled_plan(models, featurizer=featurizer, intervention={"contrast": None, "feature": 5})


@pytest.mark.parametrize(("kind", "reads"), [("saelens", "centred_output"), ("saelens", "output"), ("sparsify", None)])
def test_trap_controls_match_in_density_on_what_the_sae_was_trained_to_read(
    study, language_models, tmp_path, kind, reads
):
    encoder = write_sae(tmp_path / "h.1", kind, hook_name="blocks.2.hook_resid_pre")
    plan = sae_plan(language_models, tmp_path / "h.1", kind, reads or "output")
    densities = study(plan).evidence.steering.densities
    model, tokenizer = by_hand.load(language_models / "gpt2")
    stream = torch.cat([by_hand.residual(model, [0, *tokenizer(text).input_ids], 1)[1:] for text in REFERENCE])
    plain, centred = ((one @ encoder.T > 0).double().mean(0) for one in (stream, stream - stream.mean(1, keepdim=True)))
    due = (centred if reads == "centred_output" else plain).tolist()
    assert not torch.equal(plain, centred)
    assert densities == pytest.approx({arm: due[5 if arm == "target" else int(arm[7:])] for arm in densities})
    assert len(densities) == 4


@pytest.mark.parametrize(
    ("kind", "name", "stated", "message"),
    [
        ("saelens", "sae", {"hook_name": "blocks.1.hook_resid_pre"}, "trained on residual.0"),
        ("saelens", "sae", {"hook_name": "blocks.1.hook_mlp_out"}, "trained on blocks.1.hook_mlp_out"),
        ("saelens", "sae", {"model_from_pretrained_kwargs": {"center_writing_weights": True}}, "centred_output"),
        ("sparsify", "layers.2", {}, "trained on residual.2"),
        ("sparsify", "layers.1.mlp", {}, "trained on the output of layers.1.mlp"),
    ],
)
def test_trap_an_sae_of_another_site_is_refused(study, language_models, tmp_path, kind, name, stated, message):
    write_sae(tmp_path / name, kind, **stated)
    with pytest.raises(ModelError, match=message):
        study(sae_plan(language_models, tmp_path / name, kind, "output"))


def test_a_direction_from_a_file_has_random_directions_as_controls(study, language_models, tmp_path, cells):
    (tmp_path / "vector").mkdir()
    np.save(tmp_path / "vector/v.npy", np.arange(32.0))
    featurizer = pinned(tmp_path / "vector") | {"kind": "direction", "file": "v.npy", "features": 1}
    edit = {"contrast": None, "feature": 0, "strength": None, "magnitude": 30.0}
    made = cells(study(sampled_plan(language_models, "llama", featurizer=featurizer, intervention=edit)), "text")
    model, tokenizer = by_hand.load(language_models / "llama")
    delta = 30 * torch.nn.functional.normalize(torch.arange(32.0), dim=0)
    assert made["the owl", 1, "target"] == by_hand.sample(model, tokenizer, "the owl", 1, 1, delta)
    assert len({text for (prompt, seed, _), text in made.items() if (prompt, seed) == ("the owl", 1)}) == 6
