import pytest
import torch

from refute.base.errors import ModelError

SHAPES = {"encoder.weight": (12, 6), "encoder.bias": (12,), "decoder.weight": (6, 12), "decoder.bias": (6,)}


@pytest.fixture
def weights():
    return {name: torch.randn(shape) for name, shape in SHAPES.items()}


@pytest.fixture
def saved(tmp_path, load):
    def saved(weights, **fields):
        torch.save(weights, tmp_path / "sae.pt")
        return load("goodfire", file="sae.pt", k=2, **fields)

    return saved


def test_forward_keeps_the_largest_values_of_the_whole_image(saved, weights):
    patches = torch.randn(5, 6) * torch.tensor([[9.0], [1], [1], [1], [1]])
    values = (patches @ weights["encoder.weight"].T + weights["encoder.bias"]).relu()
    expected = values * (values >= sorted(values.flatten())[-10])
    reconstruction, features = saved(weights)(patches)
    assert (features[0] > 0).sum() > 2
    torch.testing.assert_close(features, expected)
    torch.testing.assert_close(reconstruction, expected @ weights["decoder.weight"].T + weights["decoder.bias"])


def test_ties_go_to_the_earlier_patch_and_feature(saved, weights):
    sae = saved(weights | {"encoder.weight": torch.zeros(12, 6), "encoder.bias": torch.ones(12)})
    assert sae.encode(torch.randn(2, 6)).nonzero().tolist() == [[0, 0], [0, 1], [0, 2], [0, 3]]


@pytest.mark.parametrize("batch", [2, 3, 8])
def test_densities_are_the_same_at_any_batch_size(saved, weights, batch):
    sae, images = saved(weights), torch.randn(8, 5, 6) * torch.logspace(-1, 2, 8)[:, None, None]
    alone = torch.stack([sae.encode(image) for image in images])
    assert torch.equal(torch.cat([sae.encode(part) for part in images.split(batch)]) != 0, alone != 0)


def test_directions_are_the_decoders_columns_in_float32(saved, weights):
    sae = saved({name: tensor.bfloat16() for name, tensor in weights.items()})
    torch.testing.assert_close(sae.directions[7], weights["decoder.weight"][:, 7].bfloat16().float())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoder.bias": None}, r"lacks \['encoder.bias'\]"),
        ({"threshold": torch.ones(12)}, r"has unused \['threshold'\]"),
        ({"decoder.weight": torch.ones(12, 6)}, "decoder.weight has width 12, but another tensor has 6"),
        ({"decoder.bias": torch.full((6,), torch.nan)}, "decoder.bias is not finite"),
        ({"decoder.bias": 3}, "decoder.bias must be a tensor"),
    ],
)
def test_a_checkpoint_with_other_tensors_is_refused(saved, weights, change, message):
    with pytest.raises(ModelError, match=message):
        saved({name: tensor for name, tensor in (weights | change).items() if tensor is not None})


def test_pickled_code_is_refused_and_never_run(saved, weights, pickled_code):
    with pytest.raises(ModelError, match=r"cannot load .*sae\.pt"):
        saved(weights | {"decoder.bias": pickled_code})


def test_the_wrong_width_or_count_names_the_field(saved, weights):
    with pytest.raises(ModelError, match=r"has width 6, but intervention\.site has width 8\. Name the block"):
        saved(weights, width=8)
    with pytest.raises(ModelError, match=r"featurizer\.features is 20, but sae has 12"):
        saved(weights, features=20)
