import numpy as np
import pytest

from refute.base.tabular import write_rows
from refute.power import sizes
from refute.power.assumptions import Assumptions
from refute.power.calibration import Calibration, calibrated
from refute.power.simulation import Truth, count_verdicts, simulate
from refute.rules.base import baseline_sd
from refute.rules.crops import size_change
from refute.verdict import Verdict


def pass_rate(plan, truth, datasets=100, **given):
    given = {"fake_sd": 0.4, "sibling_share": 0} | given
    return (
        count_verdicts(plan, Assumptions.default(plan.scorers).but(given), truth, datasets, 0)[Verdict.PASS] / datasets
    )


def test_tables_have_the_assumed_moments(strict):
    plan = sizes.resized(strict, 600, 5)
    given = {"baseline_area": 0.05, "detector_correlation": 0.5, "miss_rate_2": 0.4, "baseline_sd": 3}
    table = simulate(plan, Assumptions.default(plan.scorers).but(given), Truth(2, 1.5), np.random.default_rng(0))
    size, change = size_change(table, "target"), table.change("clip", "target")
    disagreement = np.log(table.columns["area"] / table.columns["area_2"])
    within_prompt = 1 + (4 * 0.25) ** 2
    measured_and_assumed = [
        (np.exp(size.mean()), 1.5),
        (size.var(), 0.25**2 + 2 * 0.2**2),
        (np.nanvar(disagreement), 2 * 0.2**2 * 0.5),
        (np.isnan(disagreement).mean(), 0.4),
        (change.mean(), 2 * 1 + 4 * np.log(1.5)),
        (table.change("siglip", "target").mean(), 2 * 1.5 + 4 * np.log(1.5)),
        (change.var(1, ddof=1).mean(), within_prompt),
        (change.mean(1).var(), 1 + within_prompt / 5),
        (baseline_sd(table, "clip"), 3),
    ]
    assert [one for one, _ in measured_and_assumed] == pytest.approx([one for _, one in measured_and_assumed], rel=0.1)


@pytest.mark.parametrize(("noise", "least", "most"), [(0, 0, 0.03), (0.1, 0.3, 0.7), (0.2, 0.93, 1)])
def test_box_noise_lets_zoom_through_the_published_rules(noise, least, most, published):
    assert least <= pass_rate(published, Truth(0, 2.8), 60, detector_sd=noise) <= most


@pytest.mark.parametrize(
    ("zoom", "given"),
    [
        (1, {}),
        (1.45, {"detector_sd": 0.3}),
        (1.5, {"detector_sd": 0.3, "baseline_area": 0.55}),
        (1.45, {"detector_correlation": 0.5}),
        (3, {"detector_sd": 0, "baseline_area": 0.74}),
    ],
)
def test_zoom_does_not_pass_the_strict_rules(zoom, given, strict):
    assert pass_rate(strict, Truth(0, zoom), **given) <= 0.01


def test_twice_the_threshold_passes_the_strict_rules(strict):
    assert pass_rate(strict, Truth(2, 1.25), 200) >= 0.9


def test_a_random_feature_passes_at_the_chance_level(whole):
    plan = whole.model_copy(update={"controls": whole.controls.model_copy(update={"count": 9})})
    plan = plan.model_copy(update={"rules": plan.rules.model_copy(update={"shuffles": 100, "max_p": 0.001})})
    counts = count_verdicts(
        plan, Assumptions.default(["clip"]).but({"control_sd": 50, "fake_sd": 50}), Truth(None), 400, 0
    )
    # The fake ranks first as often, and then the study is INVALID. Both do so 2 times in 110.
    assert counts[Verdict.INVALID] / 400 == pytest.approx(1 / 10, abs=0.035)
    assert counts[Verdict.PASS] / 400 == pytest.approx(1 / 10 - 2 / 110, abs=0.035)


def changed(plan, section, **values):
    return plan.model_copy(update={section: getattr(plan, section).model_copy(update=values)})


def test_fakes_with_real_effects_sink_a_true_claim_only_where_one_is_all_there_is(strict):
    several = changed(changed(strict, "controls", fakes=5), "rules", fake_clearance=2.0)
    assert pass_rate(strict, Truth(4), fake_sd=1.2) < 0.85
    assert pass_rate(several, Truth(4), fake_sd=1.2) >= 0.98


def test_a_sibling_beats_the_target_half_the_time_unless_the_plan_leaves_it_out(whole):
    # The chance that the target ranks first among itself and a binomial number of equals.
    due = (1 - 0.95**21) / (21 * 0.05)
    assert pass_rate(whole, Truth(2), 300, sibling_share=0.05) == pytest.approx(due, abs=0.08)
    sealed = changed(whole, "controls", sibling_cosine=0.3)
    assert pass_rate(sealed, Truth(2), sibling_share=0.05) == 1
    assert pass_rate(sealed, Truth(2), sibling_share=0.05, sibling_cosine=0.2) < 0.8


def test_a_screen_helps_a_random_feature_only_as_far_as_it_saw_more_than_noise(whole):
    def effect(**given):
        assumed, rng = Assumptions.default(["clip"]).but(given | {"slope": 0}), np.random.default_rng(0)
        return np.mean(
            [simulate(whole, assumed, Truth(None, screened=100), rng).change("clip", "target") for _ in range(200)]
        )

    # The largest of 100 normal draws is 2.51 on average. With equal noise, the true part is 1/sqrt(2) of that.
    assert effect(control_sd=1, pair_sd=0, prompt_sd=0) == pytest.approx(2.51, abs=0.1)
    assert effect(control_sd=1, pair_sd=0, prompt_sd=5**0.5) == pytest.approx(2.51 / 2**0.5, abs=0.2)


def test_whole_images_stop_a_zoom_and_pass_an_effect_under_the_zoom_check(whole):
    checked = changed(whole, "rules", zoom_area=2.0)
    assert (pass_rate(whole, Truth(0, 2), 20), pass_rate(checked, Truth(0, 2), 20)) == (1, 0)
    assert (pass_rate(checked, Truth(2), 20), pass_rate(checked, Truth(2), 20, slope=4)) == (1, 0)


def test_suggested_sizes_grow_with_noise_and_keep_their_promise(whole, monkeypatch):
    monkeypatch.setattr(sizes, "DATASETS", 100)
    plan = sizes.resized(whole, 20, 1)
    assumed = Assumptions.default(["clip"]).but({"fake_sd": 0.4, "sibling_share": 0})
    quiet, noisy = (sizes.suggest(plan, assumed.but({"prompt_sd": sd}), Truth(1.5), 1)[0] for sd in (0.5, 2.5))
    assert 7 <= quiet.prompts < noisy.prompts
    assert noisy.images == 23 * noisy.prompts * noisy.seeds
    assert pass_rate(sizes.resized(plan, noisy.prompts, noisy.seeds), Truth(1.5), prompt_sd=2.5) >= 0.88


def test_resizing_keeps_the_share_of_pairs_that_may_drop(strict):
    assert sizes.resized(strict, 10, 3).rules.max_dropped_pairs == 6


def test_calibration_recovers_the_world_that_made_it(strict, tmp_path):
    world = {"baseline_sd": 5, "pair_sd": 2, "prompt_sd": 3, "slope": -3}
    shared = {"baseline_area": 0.1, "baseline_area_sd": 0.3, "area_change_sd": 0.4, "detector_sd": 0.1}
    shared |= {"miss_rate": 0.1, "miss_rate_2": 0.3, "subject_drop": 2, "scorer_correlation": 0.6}
    default = Assumptions.default(strict.scorers)
    table = simulate(
        sizes.resized(strict, 600, 5), default.but(world | shared), Truth(2, 1.3), np.random.default_rng(0)
    )
    rows = [
        [
            prompt,
            seed,
            arm,
            *("" if np.isnan(v := cells[prompt, seed, at]) else float(v) for cells in table.columns.values()),
        ]
        for prompt, seed in np.ndindex(600, 5)
        for at, arm in enumerate(["baseline", "strength_1", "strength_2"])
    ]
    (tmp_path / "c.csv").write_bytes(write_rows(["prompt", "seed", "arm", *table.columns], rows))
    found = calibrated(default, Calibration(tmp_path / "c.csv", strength=1.2), strict)
    assert found.scorers["siglip"].model_dump(include=set(world)) == pytest.approx(world, rel=0.13)
    assert found.shared.model_dump(include=set(shared)) == pytest.approx(shared, rel=0.13)
    assert found.shared.target_zoom == pytest.approx(1.3, rel=0.03)
    assert "control_sd" not in found.sources
    assert calibrated(default, Calibration(tmp_path / "c.csv"), strict).shared.target_zoom == pytest.approx(1, rel=0.03)


def test_a_slope_is_not_taken_from_sizes_that_hardly_vary(published, tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        [prompt, seed, arm, rng.normal(), 0.3 + rng.normal(0, 0.001)]
        for prompt, seed in np.ndindex(5, 5)
        for arm in ("baseline", "strength_1")
    ]
    (tmp_path / "c.csv").write_bytes(write_rows(["prompt", "seed", "arm", "clip", "area"], rows))
    found = calibrated(Assumptions.default(["clip"]), Calibration(tmp_path / "c.csv"), published)
    assert (found.scorers["clip"].slope, found.sources["pair_sd"]) == (4, "calibration")
    assert "slope" not in found.sources
