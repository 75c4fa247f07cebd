"""Run a true claim about GPT-2 with the defaults and fresh seeds, then claim each of its random directions in turn.

    python harness/benchmarks/text_validation.py RESULTS.jsonl --draw COMMIT

Exits 1 if under 95% of the true studies pass, if random directions pass above the chance level, or if over 1% of all
have neither verdict.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import validation
from validation import Record

from refute.authoring.choices import Choices, Preset
from refute.authoring.text_claim import CONTROLS
from refute.base.errors import ExperimentError
from refute.base.tabular import write_rows
from refute.models.arms import Arm
from refute.plan.reading import read_plan
from refute.plan.text import TextPlan
from refute.receipts.schema import SCORES
from refute.rules.judge import judge
from refute.rules.table import ScoreTable, parse_table
from refute.study.emptiness import outputs_in
from refute.study.experiment import Experiment, Unit
from refute.study.kinds import experiment_for
from refute.study.run import run_study
from refute.verdict import Verdict

ROOT = Path(__file__).parents[2]
PHASE, SPARE = "validation", "spare"


def run_claim(job: tuple[int, str], draw: str, device: str) -> Record:
    number, folder = job
    rng, session = validation.stream(draw, number), validation.session_in(folder, device)
    root, known = session.library.root, read_plan(ROOT, "gpt2_sentiment/main").plan
    assert isinstance(known, TextPlan) and known.intervention.contrast
    contrast = known.intervention.contrast
    pairs = root / "pairs.csv"
    pairs.write_bytes(write_rows(["positive", "negative"], zip(contrast.positive, contrast.negative, strict=True)))
    choices = Choices(f"c{number}", "positive", "negative", Preset.GPT2, contrast=pairs)
    (sealed,) = validation.sealed_claim(root, choices, rng).values()
    try:
        result = run_study(sealed, session)
    except ExperimentError as error:
        return {"true": {"verdict": Verdict.NO_VERDICT, "not_held": str(error)}, "random": []}
    if result.judgement.stopped_early:
        return {"true": validation.outcome(result.judgement), "random": []}
    applied = result.evidence and result.evidence.steering
    assert applied and applied.magnitude
    plan, data = sealed.scored_plan, result.files[SCORES].encode()
    table, texts = parse_table(data, Path(SCORES), plan), outputs_in(data, Path(SCORES), plan)
    experiment = experiment_for(session, plan, PHASE)
    # One more direction, so that whichever is claimed leaves as many fakes and controls as the plan has.
    spare = Arm(SPARE, applied.magnitude, random=(int(rng.integers(2**32)), 0))
    made = {arm: [texts[*pair, arm] for pair in plan.data.pairs()] for arm in table.arms[2:]}
    made[SPARE] = [unit.outputs[SPARE] for unit in experiment.generate(plan.data.pairs(), [spare], PHASE)]
    effects = {arm: float(table.change(plan.first_scorer, arm).mean()) for arm in table.arms[1:]}
    return {
        "true": validation.outcome(result.judgement) | {"strength": applied.strength, "effects": effects},
        "random": list(random_claims(experiment, table, made, rng)),
    }


def random_claims(
    experiment: Experiment, table: ScoreTable, made: dict[str, list[str]], rng: np.random.Generator
) -> Iterator[Record]:
    """Each direction at the true claim's strength, with the others dealt out afresh as its fakes and controls."""
    plan = experiment.plan
    cells = {arm: {column: table.values(column, arm) for column in table.columns} for arm in table.arms}

    def measure(arm: str) -> None:
        units = [Unit(*pair, {arm: text}) for pair, text in zip(plan.data.pairs(), made[arm], strict=True)]
        columns = experiment.whole_columns(units, PHASE)
        columns[plan.first_scorer] = columns.pop("whole")
        cells[arm] = {column: np.reshape(values, (len(table.prompts), -1)) for column, values in columns.items()}

    def judged(order: list[str]) -> Record:
        columns = {column: np.stack([cells[arm][column] for arm in order], 2) for column in table.columns}
        return validation.outcome(judge(ScoreTable(table.prompts, table.seeds, table.arms, columns), plan))

    measure(SPARE)
    for claimed in made:
        order = ["baseline", claimed, *rng.permutation([arm for arm in made if arm != claimed])]
        # Fluency is slow to measure, and cannot rescue a claim that fails with the baseline's.
        cells[claimed] |= {column: cells["baseline"][column] for column in plan.rules.gate_columns}
        if (found := judged(order))["verdict"] is not Verdict.FAIL:
            measure(claimed)
            found = judged(order)
        yield found | {"not_held": list(found["not_held"])}


def main() -> int:
    given = validation.options(__doc__, claims=20)
    claims = validation.collect(given, given.draw and partial(run_claim, draw=given.draw, device=given.device))
    true = [claim["true"]["verdict"] for claim in claims]
    random = [one["verdict"] for claim in claims for one in claim["random"]]
    print(*validation.table_lines({"The sentiment direction": true, "A random direction": random}), sep="\n")
    power, false = (validation.share(verdicts, Verdict.PASS) for verdicts in (true, random))
    undecided = 1 - validation.share(true + random, Verdict.PASS, Verdict.FAIL)
    return int(power < 0.95 or false > 1 / (CONTROLS + 1) or undecided > 0.01)


if __name__ == "__main__":
    sys.exit(main())
