import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from refute.stats import size_control

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@st.composite
def studies(draw):
    """Changes in score and size, and an instrument. The first prompt has every pair, so a slope exists."""
    shape = draw(st.tuples(st.integers(2, 6), st.integers(3, 4), st.integers(1, 5)))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = rng.normal(rng.normal(size=shape[2]), 0.3, shape)
    score = 4 * size + rng.normal(rng.normal(size=shape[2]), 1, shape)
    instrument = size + rng.normal(0, 0.05, shape)
    missing = draw(st.sampled_from([0, 0.2, 0.7]))
    size[1:][rng.random(shape)[1:] < missing] = np.nan
    score[1:][rng.random(shape)[1:] < missing / 2] = np.nan
    return score, size, instrument


def design(score, size, column):
    """Arm dummies and `column`, one row for each usable pair."""
    kept = ~np.isnan(score + size)
    return np.column_stack([np.eye(score.shape[2])[np.nonzero(kept)[2]], column[kept]]), score[kept]


def whole(score, size, instrument=None):
    return size_control.fit(score, size, np.ones((1, len(score))), instrument)


@quick
@given(studies(), st.data())
def test_weighted_fit_equals_dense_least_squares_on_the_resample(study, data):
    score, size, _ = study
    drawn = [0, *data.draw(st.lists(st.integers(0, len(score) - 1), max_size=6))]
    fit = size_control.fit(score, size, np.bincount(drawn, minlength=len(score))[None].astype(float))
    expected = np.linalg.lstsq(*design(score[drawn], size[drawn], size[drawn]))[0]
    assert_allclose([*fit.effects[0], fit.slope[0]], expected, atol=1e-8)


@quick
@given(studies())
def test_instrumented_fit_equals_two_dense_stages(study):
    score, size, instrument = study
    regressors, outcome = design(score, size, size)
    instruments, _ = design(score, size, instrument)
    predicted = instruments @ np.linalg.lstsq(instruments, regressors)[0]
    fit = whole(score, size, instrument)
    assert_allclose([*fit.effects[0], fit.slope[0]], np.linalg.lstsq(predicted, outcome)[0], atol=1e-7)
    assert fit.rise / fit.run == pytest.approx(fit.slope)


@quick
@given(studies(), st.floats(-1e4, 1e4), st.floats(-50, 50))
def test_shifts_move_the_effects_and_leave_the_slope(study, score_shift, size_shift):
    score, size, _ = study
    before, after = whole(score, size), whole(score + score_shift, size + size_shift)
    assert_allclose(after.slope, before.slope, atol=1e-8)
    assert_allclose(after.effects, before.effects + score_shift - before.slope * size_shift, atol=1e-6)


@quick
@given(studies(), st.floats(-3, 3))
def test_sizes_that_vary_within_no_arm_give_no_estimate(study, step):
    score, size, instrument = study
    constant = 0 * size + step * np.arange(size.shape[2]) + 0.1
    for fit in whole(score, constant), whole(score, constant, instrument), whole(score, size, 0 * instrument):
        assert np.isnan(fit.slope).all()
        assert np.isnan(fit.effects).all()


def test_an_arm_is_not_estimable_in_a_weighting_that_lacks_it():
    score, size = np.random.default_rng(0).normal(size=(2, 3, 4, 2))
    size[1:, :, 1] = np.nan
    fit = size_control.fit(score, size, np.array([[1.0, 1, 1], [0, 2, 1]]))
    assert np.isnan(fit.effects).tolist() == [[False, False], [False, True]]


def test_the_instrument_gives_the_fit_with_an_effect_for_each_pair():
    size, second_error, noise = np.random.default_rng(1).normal(size=(3, 4, 3, 5))
    score, second = 2 * size + noise, size + second_error
    pairs, arms = np.eye(12).repeat(5, 0), np.tile(np.eye(5), (12, 1))[:, 1:]
    regressors, instruments = (np.column_stack([pairs, arms, last.ravel()]) for last in (size, second))
    expected = np.linalg.solve(instruments.T @ regressors, instruments.T @ score.ravel())[-1]
    assert whole(score, size, size_control.instrument_from(second)).slope[0] == pytest.approx(expected)


def test_a_noisy_detector_flattens_the_plain_slope_but_not_the_instrumented_one():
    rng = np.random.default_rng(2)
    size, first_error, second_error = rng.normal(0, 0.25, (3, 100, 5, 22))
    shared_baseline_error = rng.normal(0, 0.25, (100, 5, 1))
    first, second = size + first_error + shared_baseline_error, size + second_error + shared_baseline_error
    second[:43] = np.nan
    assert whole(4 * size, first).slope[0] == pytest.approx(4 / 3, abs=0.1)
    assert whole(4 * size, first, size_control.instrument_from(second)).slope[0] == pytest.approx(4, abs=0.2)


def test_bootstrap_weights_count_the_protocols_draws():
    draws = np.random.default_rng(2027).integers(0, 20, size=(2000, 20))
    expected = [np.bincount(row, minlength=20) for row in draws]
    assert (size_control.bootstrap_weights(20, 2000, 2027) == expected).all()


@quick
@given(st.integers(100, 300), st.floats(0.01, 49.9), st.integers(1, 3))
def test_percentile_interval_equals_numpy(resamples, percentile, arms):
    values = np.random.default_rng(resamples).normal(size=(resamples, arms)).round(1)
    values[7, 2:] = np.nan
    expected = np.percentile(values, [percentile, 100 - percentile], axis=0)
    assert_allclose(size_control.percentile_interval(values, percentile), expected, atol=1e-12)
