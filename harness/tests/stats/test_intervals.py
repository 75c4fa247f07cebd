import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from refute.stats import jackknife, rates

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32)


def means(values):
    weights = jackknife.weights(len(values))
    return weights @ values / weights.sum(1)


@quick
@given(seeds, st.integers(2, 30), st.sampled_from([0.005, 0.025, 0.2]))
def test_the_jackknife_of_a_mean_is_students_interval(seed, prompts, tail):
    values = np.random.default_rng(seed).normal(3, 2, prompts)
    expected = stats.ttest_1samp(values, 0).confidence_interval(1 - 2 * tail)
    assert jackknife.interval(means(values), tail) == pytest.approx(tuple(expected))


@quick
@given(seeds, st.integers(3, 30), st.floats(-1, 3))
def test_the_ratio_interval_ends_where_the_t_test_rejects(seed, prompts, strength):
    rng = np.random.default_rng(seed)
    runs = rng.normal(strength, 1, prompts)
    rises = 4 * runs + rng.normal(size=prompts)
    interval = jackknife.ratio_interval(means(rises), means(runs), 0.025)
    assert (interval is not None) == (stats.ttest_1samp(runs, 0, alternative="greater").pvalue < 0.025)
    if interval:
        assert interval[0] < rises.mean() / runs.mean() < interval[1]
        assert [stats.ttest_1samp(rises - end * runs, 0).pvalue for end in interval] == pytest.approx([0.05] * 2)


def test_an_exact_ratio_has_an_interval_of_no_width():
    runs = means(np.array([1.1, 1.2, 0.9, 1.3]))
    assert jackknife.ratio_interval(3 * runs, runs, 0.025) == pytest.approx((3, 3))


@quick
@given(st.integers(1, 3000), st.floats(0, 1))
def test_rate_bounds_equal_scipy(trials, share):
    events = round(share * trials)
    assert rates.interval(events, trials) == pytest.approx(
        tuple(stats.binomtest(events, trials).proportion_ci()), abs=1e-9
    )
    one_sided = stats.binomtest(events, trials, alternative="greater").proportion_ci(0.99)
    assert rates.lower_bound(events, trials, 0.99) == pytest.approx(one_sided.low, abs=1e-9)


def test_holm_on_a_worked_example():
    assert rates.holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


@quick
@given(st.lists(st.integers(1, 100), min_size=1, max_size=8), st.sampled_from([0.0501, 0.2001, 0.6001]))
def test_holm_rejects_what_the_step_down_procedure_rejects(ranks, alpha):
    remaining = sorted(rank / 100 for rank in ranks)
    while remaining and remaining[0] <= alpha / len(remaining):
        remaining.pop(0)
    adjusted = rates.holm([rank / 100 for rank in ranks])
    assert [p > alpha for p in adjusted] == [rank / 100 in remaining for rank in ranks]
