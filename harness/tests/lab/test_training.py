import string

import pytest
import torch

from refute.lab.train import generator
from refute.lab.train.fitting import Trainer
from refute.lab.train.vocabulary import clip_tokenizer


def test_the_two_trained_halves_are_the_stock_pipeline():
    torch.manual_seed(0)
    texts = ["a photo of a dog at night", "a cat"]
    pipeline, noise = generator.untrained_pipeline(texts), torch.randn(2, *generator.LATENT)
    painter = generator.Painter(pipeline)
    with torch.no_grad():
        in_training = painter(generator.Planner(pipeline, texts)(torch.arange(2), noise), noise)
    painter.fold_into_pipeline()
    stock = pipeline(texts, num_inference_steps=1, guidance_scale=0, latents=noise, output_type="pt").images
    torch.testing.assert_close(stock, (in_training / 2 + 0.5).clamp(0, 1), atol=1e-4, rtol=0)


def test_known_words_are_one_token_and_any_other_text_survives():
    tokenizer = clip_tokenizer(["seal sea a zebra brae"])
    assert tokenizer.tokenize("zebra seal sea") == ["zebra</w>", "seal</w>", "sea</w>"]
    ids = tokenizer(string.ascii_lowercase + string.digits + string.punctuation).input_ids
    assert tokenizer.unk_token_id not in ids[:-1]


def fitted(seed, scale=1.0):
    """A small network's error before and after learning a random linear map."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Linear(32, 16))
    inputs = torch.randn(64, 16)
    wanted = scale * inputs @ torch.randn(16, 16) / 4

    def loss():
        return (model(inputs) - wanted).square().mean()

    before = loss().item()
    Trainer("test", torch.device("cpu"), 1).fit("map", model, loss, steps=200, rate=0.03)
    return before, loss().item()


def test_fitting_converges_and_repeats_from_a_seed():
    before, after = fitted(0)
    assert after < before / 100
    assert fitted(0) == (before, after) != fitted(1)


def test_a_loss_that_is_not_finite_stops_training():
    with pytest.raises(FloatingPointError, match="test map"):
        fitted(0, scale=torch.inf)
