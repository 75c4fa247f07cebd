import numpy as np
import pytest

from refute.rules.judge import figures, judge
from refute.verdict import Outcome, Verdict


def dense_fit(scores, areas, prompts=slice(None)):
    """Each arm's effect, then the slope."""
    changes, sizes = (values[prompts, :, 1:] - values[prompts, :, :1] for values in (scores, np.log(areas)))
    kept = ~np.isnan(sizes)
    dummies = np.eye(kept.shape[2])[np.nonzero(kept)[2]]
    design = np.column_stack([dummies, sizes[kept]])
    return np.linalg.solve(design.T @ design, design.T @ changes[kept])


def findings(table, plan):
    return {str(finding.check): finding for finding in judge(table, plan).findings}


@pytest.fixture
def gappy(plans, make_table, edited):
    """Some boxes fill the frame, and some images have none."""
    table = make_table(plans["crops"], 1.2, zoom=1.2, area=0.6, box_noise=0.1)
    return edited(table, "area", np.random.default_rng(0).random((20, 5, 23)) < 0.06, np.nan)


def test_values_equal_dense_refits(gappy, plans, with_rules):
    found = findings(gappy, with_rules(plans["crops"], resamples=100))
    areas = gappy.columns["area"]
    ratios = areas[:, :, 1] / areas[:, :, 0]
    assert found["coverage"].value == np.isnan(ratios).sum() > 0
    for scorer in ("clip", "siglip"):
        scores = gappy.columns[scorer]
        effects = dense_fit(scores, areas)
        draws = np.random.default_rng(2027).integers(0, 20, size=(100, 20))
        assert [found[f"R{number}[{scorer}]"].value for number in (1, 2, 3, 4)] == pytest.approx(
            [
                effects[0],
                1 + (effects[2:-1] >= effects[0]).sum(),
                np.percentile([dense_fit(scores, areas, drawn)[0] for drawn in draws], 2.5),
                (scores[:, :, 1] - scores[:, :, 0])[(ratios >= 0.8) & (ratios <= 1.25)].mean(),
            ]
        )
    detected_baselines = gappy.columns["siglip"][:, :, 0][~np.isnan(areas[:, :, 0])]
    assert found["R1[siglip]"].threshold == pytest.approx(0.5 * detected_baselines.std(ddof=1))
    assert found["R1[clip]"].threshold == 1


def test_reported_figures(gappy, plans):
    reported, areas, scores = figures(gappy, plans["crops"]), gappy.columns["area"], gappy.columns["clip"]
    ratios = areas[:, :, 1] / areas[:, :, 0]
    kept = ~np.isnan(ratios)
    changes = [gappy.change(scorer, "target")[kept] for scorer in ("clip", "siglip")]
    assert reported["area_ratios"]["target"] == pytest.approx(ratios[kept].prod() ** (1 / kept.sum()))
    assert reported["scorer_correlations"]["clip~siglip"] == pytest.approx(np.corrcoef(changes)[0, 1])
    assert reported["matched_pairs"] == ((ratios >= 0.8) & (ratios <= 1.25)).sum()
    assert reported["full_frame_pairs"] == (areas[:, :, :2][kept] >= 0.9).any(1).sum() > 0
    assert reported["coverage_per_prompt"]["a photo of a cat"]["steered"] == np.isfinite(areas[1, :, 1:]).mean()
    assert {name: one["effects"]["clip"] for name, one in reported["exploratory"].items()} == pytest.approx(
        {
            "failures_as_whole_images": dense_fit(scores, np.nan_to_num(areas, nan=1))[0],
            "without_full_frame_pairs": dense_fit(scores, np.where(areas < 0.9, areas, np.nan))[0],
        }
    )


@pytest.mark.parametrize(("matched", "verdict"), [(9, Verdict.PASS), (10, Verdict.FAIL)])
def test_r4_counts_from_ten_matched_pairs(matched, verdict, plans, make_table, edited):
    table = make_table(plans["crops"], 9)
    areas = table.columns["area"][:, :, 0]
    table = edited(table, "area", np.s_[:, :, 1], 1.3 * areas)
    table = edited(table, "area", np.s_[:matched, 0, 1], 1.25 * areas[:matched, 0])
    for scorer in ("clip", "siglip"):
        table = edited(table, scorer, np.s_[:matched, 0, 1], table.columns[scorer][:matched, 0, 0])
    assert judge(table, plans["crops"]).verdict is verdict
    assert findings(table, plans["crops"])["R4[clip]"].outcome is (
        Outcome.FAIL if matched == 10 else Outcome.NOT_ESTIMABLE
    )


@pytest.mark.parametrize("rules", ["crops", "crops_strict"])
def test_an_effect_on_two_prompts_fails_r3_alone(rules, plans, make_table, edited):
    table = make_table(plans[rules], -0.2)
    for scorer in ("clip", "siglip"):
        table = edited(table, scorer, np.s_[:2, :, 1], 40)
    failed = [name for name, finding in findings(table, plans[rules]).items() if finding.outcome is Outcome.FAIL]
    assert failed == ["R3[clip]", "R3[siglip]"]


def test_exact_boxes_catch_a_feature_that_only_zooms(plans, make_table):
    assert judge(make_table(plans["crops"], 0, zoom=2.8), plans["crops"]).verdict is Verdict.FAIL


def test_sizes_that_vary_in_one_prompt_alone_name_that_cause(plans, make_table, edited):
    judgement = judge(edited(make_table(plans["crops"]), "area", np.s_[1:], 1), plans["crops"])
    assert judgement.verdict is Verdict.INCONCLUSIVE
    assert "varies within no arm, in the table or in a resample" in judgement.reason
