"""A claim's answer, from what its studies bring."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from refute.rules.answer import INCOMPLETE, NOT_RUN, Contribution, answer
from refute.rules.effects import Effect
from refute.rules.judge import figures
from refute.verdict import Verdict

WHOLE = Effect(
    scorer="clip",
    value=3.58,
    unit="points",
    interval=[3, 4],
    level=95,
    large_enough=True,
    lead=None,
    topic="mouth",
    at_fixed_size=False,
    resizing=None,
)
CROPS = {"value": 0.01, "large_enough": False, "at_fixed_size": True, "resizing": "the face grows 1.34x"}


@given(st.lists(st.tuples(st.sampled_from([None, *Verdict]), st.booleans()), min_size=1, max_size=5))
def test_the_answer_is_the_gravest_verdict_and_never_a_pass_while_a_study_is_open(studies):
    found = answer(
        "c", [Contribution(f"c/s{at}", one, NOT_RUN, None, aside) for at, (one, aside) in enumerate(studies)]
    )
    codes = {verdict.exit_code for verdict, aside in studies if verdict and not aside}
    assert found.verdict.exit_code == next((code for code in (12, 11, 1, 10, 0) if code in codes), 12)
    still_open = [f"s{at} (not run)" for at, (verdict, _) in enumerate(studies) if not verdict]
    assert all(name in found.reason for name in still_open)
    assert found.status == (INCOMPLETE if still_open and codes <= {0} else found.verdict)


@pytest.mark.parametrize("change", [{}, {"topic": "eyes"}, {"resizing": None}, {"large_enough": True}])
def test_size_is_blamed_only_where_the_same_effect_vanishes_as_size_changes(change):
    crops = Contribution("c/crops", Verdict.FAIL, "Its own reason.", WHOLE.model_copy(update=CROPS | change))
    blame = "The score rises by 3.58, but only because the face grows 1.34x: at a fixed size the effect is 0.01."
    plain = "The study main passes, but crops does not. Its own reason."
    assert (
        str(answer("c", [Contribution("c/main", Verdict.PASS, "", WHOLE), crops]))
        == f"c: FAIL. {plain if change else blame}"
    )


@pytest.mark.parametrize("rules", ["whole_image", "crops", "crops_strict"])
def test_the_leads_interval_is_near_a_paired_t_interval_over_prompts(plans, make_table, rules):
    plan = plans[rules]
    table = make_table(plan)
    scores = table.columns[plan.first_scorer]
    # Where no arm changes size on average, a size-controlled effect is a plain mean.
    for column in plan.detectors:
        table.columns[column][:] /= np.exp(np.log(table.columns[column] / 0.2).mean(1, keepdims=True))
    scores[:] = np.random.default_rng(0).normal(0, 1, scores.shape) + 5 * (np.array(table.arms) == "target")
    lead = figures(table, plan)["scorers"][plan.first_scorer]["lead"]
    by_prompt = (table.values(plan.first_scorer, "target") - table.values(plan.first_scorer, lead["over"])).mean(1)
    assert by_prompt.mean() == pytest.approx(
        scores[:, :, 1].mean() - scores[:, :, len(plan.fixed_arms) :].mean((0, 1)).max()
    )
    assert lead["value"] == pytest.approx(by_prompt.mean(), abs=1e-9)
    assert lead["interval"] == pytest.approx(stats.ttest_1samp(by_prompt, 0).confidence_interval(), abs=0.06)
