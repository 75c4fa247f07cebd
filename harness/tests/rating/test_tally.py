import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from refute.rating import tally
from refute.rating.formats import Answers, Key, Pair
from tests.rating.helpers import answers

HASH = "0" * 64


def key_of(count, seeds=1):
    pairs = [
        Pair(
            prompt=str(place // seeds),
            seed=place % seeds,
            left=f"{2 * place:064}",
            right=f"{2 * place + 1:064}",
            steered=["left", "right"][place % 2],
        )
        for place in range(count)
    ]
    return Key(study="a/b", plan=HASH, run="", receipt=HASH, secret="", pairs=pairs)


def sheets(key, *wrong):
    return [Answers(**answers(key, wrong=places)) for places in wrong]


def count(key, *wrong):
    return tally.tally(tally.votes(key, sheets(key, *wrong)))


def test_the_published_p_values():
    assert f"{count(key_of(100), ()).p:.1e}" == "7.9e-31"
    assert f"{count(key_of(94), ()).p:.2e}" == "5.05e-29"


@given(st.integers(1, 400), st.data())
def test_p_values_match_scipy(trials, data):
    heads = data.draw(st.integers(0, trials))
    one_sided = binomtest(heads, trials, alternative="greater").pvalue
    assert tally.binomial_p(heads, trials) == pytest.approx(one_sided, rel=1e-9, abs=0)
    assert tally.two_sided_p(heads, trials) == pytest.approx(binomtest(heads, trials).pvalue, rel=1e-9, abs=0)


def test_raters_who_answer_alike_add_no_evidence():
    key = key_of(10)
    assert count(key, *[{0, 1, 2}] * 9) == count(key, {0, 1, 2})


def test_a_pair_goes_to_its_majority_and_a_tie_to_neither_side():
    total = count(key_of(10), {0, 1, 2}, {0, 1, 2}, {0, 1}, {3})
    assert (total.steered, total.decided, total.share) == (7, 9, 31 / 40)


def test_false_passes_stay_at_the_level_when_raters_share_an_illusion():
    key, rng, level = key_of(30), np.random.default_rng(0), 0.05
    by_pair = by_answer = 0
    for _ in range(400):
        illusion = rng.random(30) < 0.5
        total = count(key, *(set(np.flatnonzero(illusion ^ (rng.random(30) < 0.1))) for _ in range(5)))
        by_pair += total.p < level
        by_answer += tally.binomial_p(round(total.share * 150), 150) < level
    assert by_pair / 400 <= level + 0.02
    assert by_answer / 400 > 3 * level


def test_lucky_guesses_on_identical_images_are_no_evidence():
    key = key_of(20)
    same = [pair.model_copy(update={"right": pair.left}) for pair in key.pairs]
    assert count(key.model_copy(update={"pairs": same}), ()) == tally.Tally(20, 0, 0, 0.0)
    assert tally.Tally(20, 0, 0, 0.0).p == 1


def test_a_repeated_pair_is_one_trial():
    key = key_of(2)
    assert count(key.model_copy(update={"pairs": key.pairs * 10}), ()).p == 0.25


def test_prompts_as_units():
    key = key_of(100, seeds=5)
    votes = tally.votes(key, sheets(key, range(30)))
    assert tally.prompt_p(votes) == pytest.approx(binomtest(14, 20, alternative="greater").pvalue)


def test_agreement_by_hand():
    key = key_of(10)
    # Alike in 8 of 10, and left in 8 of 20 answers: chance agreement is 0.4^2 + 0.6^2.
    assert tally.agreement(key, sheets(key, (), {0, 2})) == pytest.approx((0.8, (0.8 - 0.52) / 0.48))
    always_left = range(1, 10, 2)
    assert tally.agreement(key, sheets(key, always_left, always_left)) == (1, None)
