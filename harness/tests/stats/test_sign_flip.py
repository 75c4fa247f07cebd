import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from refute.stats.sign_flip import SAMPLED_FLIPS, sign_flip_p, smallest_p
from refute.stats.ties import above, at_least, rank

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
# Tenths: many ties and zeros, none of them exact in binary.
effects = st.lists(st.integers(-9, 9), min_size=2, max_size=10).map(lambda tenths: np.array(tenths) / 10)


@quick
@given(effects)
def test_exact_p_equals_scipy(values):
    whole = np.round(values * 10)
    expected = stats.permutation_test(
        (whole,), np.sum, permutation_type="samples", alternative="greater", n_resamples=np.inf
    )
    assert sign_flip_p(values, 0) == pytest.approx(expected.pvalue, abs=1e-12)


@quick
@given(effects, st.sampled_from([0.01, 3, 1000]), st.randoms())
def test_order_and_scale_change_nothing(values, scale, random):
    assert sign_flip_p(scale * np.array(random.sample(list(values), len(values))), 0) == sign_flip_p(values, 0)


@pytest.mark.parametrize("count", [20, 21, 40])
def test_equal_sizes_give_the_binomial_tail(count):
    signs = np.where(np.arange(count) < count * 2 // 3, 0.1, -0.1)
    expected = stats.binomtest(count * 2 // 3, count, alternative="greater").pvalue
    assert sign_flip_p(signs, 7) == pytest.approx(expected, abs=1e-12 if count <= 20 else 0.01)


def test_trap_sampled_p_is_never_zero():
    assert sign_flip_p(np.full(60, 5.0), 0) == 1 / (SAMPLED_FLIPS + 1) == smallest_p(60)


@pytest.mark.parametrize("count", [2, 7, 20])
def test_smallest_exact_p(count):
    assert sign_flip_p(np.arange(1.0, count + 1), 0) == smallest_p(count) == 2**-count


@pytest.mark.parametrize("count", [2, 20, 21, 60])
def test_trap_all_zero_differences_give_p_of_one(count):
    assert sign_flip_p(np.zeros(count), 0) == 1
    assert sign_flip_p(np.full(count, 0.1 + 0.2 - 0.3), 0) == 1


def test_trap_a_tie_with_a_control_is_not_rank_one():
    assert rank(0.1 + 0.2, [0.3, -1]) == 2
    assert rank(0.3 + 1e-8, [0.3, -1]) == 1
    assert rank(1, [1, 1, 2, 0]) == 4


def test_rounding_decides_no_comparison():
    assert at_least(0.3, 0.1 + 0.2)
    assert not above(0.1 + 0.2, 0.3)
    assert not at_least(0.3 - 1e-8, 0.3)
    assert not at_least(float("nan"), 0)
