"""Against files and answers that sae-lens itself wrote: see saelens/write.py."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from refute.base.errors import ModelError

WRITTEN = Path(__file__).parent / "saelens"
CASES = "standard no_input_bias layer_norm constant_norm topk topk_rescaled jumprelu batchtopk v5_relu v5_topk"


@pytest.mark.parametrize("case", CASES.split())
def test_features_and_reconstruction_are_those_of_sae_lens(load, case):
    sae, answers = (
        load("saelens", WRITTEN, file=case, reads="output"),
        load_file(WRITTEN / case / "answers.safetensors"),
    )
    features = sae.encode(answers["activations"])
    assert 0 < features.count_nonzero() < features.numel()
    assert torch.equal(features != 0, answers["features"] != 0)
    torch.testing.assert_close(features, answers["features"], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(sae.decode(features), answers["reconstruction"], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(torch.cosine_similarity(sae.directions, answers["W_dec"]), torch.ones(12))


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        ("refused_gated", {}, "architecture is 'gated'"),
        ("refused_v5_tanh", {}, "activation_fn is 'tanh-relu'"),
        ("topk", {"architecture": "abstopk"}, "architecture is 'abstopk'"),
        ("topk", {"architecture": "standard"}, "a topk SAE states k"),
        ("topk", {"k": None}, "a topk SAE states k"),
        ("standard", {"activation_fn": "topk"}, "a topk SAE states k"),
        ("v5_topk", {"activation_fn_kwargs": {}}, "a topk SAE states k"),
        ("v5_topk", {"activation_fn_kwargs": {"k": 3, "signed": True}}, "signed is True"),
        ("v5_relu", {"normalize_activations": True}, "expected_average_only_in"),
        ("standard", {"normalize_activations": "expected_average_only_in"}, "normalize_activations is"),
        ("standard", {"normalize_activations": "covariance_whitening"}, "normalize_activations is"),
        ("standard", {"reshape_activations": "hook_z"}, "reshape_activations is"),
        ("standard", {"clip_activations": 3}, "clip_activations is 3: refute does not know this option"),
        ("jumprelu", {"architecture": "standard"}, r"has unused \['threshold'\]"),
        ("standard", {"architecture": "jumprelu"}, r"lacks \['threshold'\]"),
        ("standard", {"d_sae": 13}, "has features 12, but its config has 13"),
    ],
)
def test_trap_what_cannot_be_honoured_is_refused(load, tmp_path, case, change, message):
    config = shutil.copytree(WRITTEN / case, tmp_path / case) / "cfg.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ModelError, match=message):
        load("saelens", file=case, reads="output")
