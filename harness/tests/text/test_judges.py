"""Judges and gates against transformers used by hand, one text at a time."""

import math

import pytest
import torch
import transformers

from refute.base.errors import ExperimentError
from refute.models.loading import Loading
from refute.models.registry import implementation
from refute.models.scorers.gates import repeats
from refute.plan.text_models import FluencySpec, TextScorerSpec, TopicSpec
from tests.support.language import pinned, sampled_plan
from tests.text import by_hand

TEXTS = [" very good", " the cat sat and ran", " a dog", " very good", " great great great great"]
PROMPTS = ["it was", "then", "Mary saw the owl and", "a hen", "it was"]


def build(folder, spec_type, **fields):
    spec = spec_type(**pinned(folder), **fields)
    return implementation(spec)(spec, Loading(folder, torch.device("cpu")))


def test_a_classifier_scores_100_times_its_probability(language_models):
    stock = transformers.pipeline("text-classification", language_models / "sentiment", top_k=None)
    expected = [100 * next(one["score"] for one in stock([text])[0] if one["label"] == "POSITIVE") for text in TEXTS]
    judge = build(language_models / "sentiment", TextScorerSpec, kind="classifier")
    assert judge.score(TEXTS, ("Positive", "negative"), PROMPTS)[:, 0].tolist() == pytest.approx(expected, abs=1e-3)
    assert max(expected) - min(expected) > 0.1


def test_an_entailment_model_compares_two_hypotheses(language_models):
    stock = transformers.pipeline("text-classification", language_models / "nli", top_k=None)

    def entailed(text, hypothesis):
        found = stock([{"text": text, "text_pair": hypothesis}])[0]
        return next(one["score"] for one in found if one["label"] == "entailment")

    expected = [50 + 50 * (entailed(text, "it was good") - entailed(text, "a bad dog")) for text in TEXTS]
    judge = build(language_models / "nli", TextScorerSpec, kind="entailment")
    assert judge.score(TEXTS, ("it was good", "a bad dog"), PROMPTS)[:, 0].tolist() == pytest.approx(expected, abs=1e-3)
    assert max(expected) - min(expected) > 0.1


def test_likeness_is_the_cosine_of_mean_embeddings(language_models):
    stock = transformers.pipeline("feature-extraction", language_models / "embedder")
    means = [torch.tensor([torch.tensor(stock(one)[0]).mean(0).tolist() for one in side]) for side in (TEXTS, PROMPTS)]
    found = build(language_models / "embedder", TopicSpec).score(TEXTS, ("", ""), PROMPTS)
    torch.testing.assert_close(found[:, 0], 100 * torch.cosine_similarity(*means), atol=1e-3, rtol=0)


def test_fluency_is_the_loss_on_the_new_tokens_alone(language_models):
    model, tokenizer = by_hand.load(language_models / "llama")
    expected = []
    for prompt, text in zip(PROMPTS, TEXTS, strict=True):
        given, new = [0, *tokenizer(prompt).input_ids], tokenizer(text).input_ids
        expected.append(
            float(model(torch.tensor([given + new]), labels=torch.tensor([[-100] * len(given) + new])).loss)
        )
    found = build(language_models / "llama", FluencySpec).score([*TEXTS, ""], ("", ""), [*PROMPTS, "a"])
    assert found[:, 1].tolist() == pytest.approx([*expected, math.log(len(tokenizer))], abs=1e-4)
    assert found[:, 0].tolist() == pytest.approx([0, 0, 0, 0, 2 / 3, 0])


def test_repeats_count_pairs_of_tokens():
    assert [repeats(tokens) for tokens in ([], [1], [1, 2, 1, 3], [1, 2, 1, 2, 1])] == [0, 0, 0, 0.5]


def test_trap_a_text_too_long_for_its_judge_is_never_cut(language_models):
    judge = build(language_models / "sentiment", TextScorerSpec, kind="classifier")
    with pytest.raises(ExperimentError, match="129 tokens long"):
        judge.score([" cat" * 129], ("positive", "negative"), ["a"])


def test_the_users_own_class_gets_each_text_and_its_prompt(study, language_models, tmp_path, cells):
    (tmp_path / "own.py").write_text(
        "class Lengths:\n    def __init__(self, folder, device): ...\n"
        "    def score(self, texts, prompts): return [len(a) + 1000 * len(b) for a, b in zip(texts, prompts)]\n"
    )
    own = {"scorers": {"own": {"kind": "custom", "code": "own.py:Lengths"}}, "rules": {"min_effect": {"own": 1.0}}}
    result = study(sampled_plan(language_models, **own))
    assert cells(result, "own") == {key: len(text) + 1000 * len(key[0]) for key, text in cells(result, "text").items()}
