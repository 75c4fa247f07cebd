"""The smallest designs that find a true effect and do not pass a false one."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from refute.base import limits
from refute.plan.rules import CropThresholds
from refute.plan.schema import Plan
from refute.power.assumptions import Assumptions
from refute.power.simulation import Truth, verdicts
from refute.stats import rates
from refute.verdict import Verdict

POWER = 0.9
FALSE_PASS_RATE = 0.01
CONFIDENCE = 0.95
DATASETS = 200
# The confidence at which a design is given up before all its datasets have been tried.
HOPELESS = 0.999
PROMPT_COUNTS = (5, 7, 10, 15, 20, 30, 40, 60, 100)


@dataclass(frozen=True)
class Size:
    prompts: int
    seeds: int
    images: int


def resized(plan: Plan, prompts: int, seeds: int) -> Plan:
    """The plan on another grid, with the same share of its pairs allowed to drop."""
    data = plan.data.model_copy(update={"prompts": [*map(str, range(prompts))], "seeds": [*range(seeds)]})
    rules = plan.rules
    if isinstance(rules, CropThresholds):
        dropped = rules.max_dropped_pairs * prompts * seeds // len(plan.data.pairs())
        rules = rules.model_copy(update={"max_dropped_pairs": dropped})
    return plan.model_copy(update={"data": data, "rules": rules})


def suggest(plan: Plan, assumed: Assumptions, truth: Truth, seed: int) -> list[Size]:
    """For a few numbers of seeds, the fewest prompts that are enough, if the extra seeds save any."""
    # A design must show its power with confidence, or the search would pick the ones that were lucky.
    misses = sum(rates.lower_bound(DATASETS - n, DATASETS, CONFIDENCE) >= POWER for n in range(1, DATASETS))
    fewest, enough = max(PROMPT_COUNTS) + 1, []
    for seeds in sorted({1, len(plan.data.seeds), *([] if plan.output == "logits" else [3])}):
        for prompts in PROMPT_COUNTS:
            images = prompts * seeds * plan.arm_count
            if prompts >= fewest or images > limits.IMAGES:
                break
            design = resized(plan, prompts, seeds)
            missed = (verdict is not Verdict.PASS for verdict in verdicts(design, assumed, truth, seed))
            fooled = (verdict is Verdict.PASS for verdict in verdicts(design, assumed, Truth(0), seed))
            if _at_most(missed, misses) and _at_most(fooled, int(FALSE_PASS_RATE * DATASETS)):
                fewest = prompts
                enough.append(Size(prompts, seeds, images))
    return enough


def _at_most(errors: Iterator[bool], allowed: int) -> bool:
    """Stops simulating at the first error too many, or once errors plainly come too fast."""
    trials = (trial for trial, is_error in enumerate(islice(errors, DATASETS), start=1) if is_error)
    return not any(
        count > allowed or rates.lower_bound(count, trial, HOPELESS) > allowed / DATASETS
        for count, trial in enumerate(trials, start=1)
    )
