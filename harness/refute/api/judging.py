"""Judge a score table from anywhere."""

from pathlib import Path

from refute.api.results import Result, Study, by_own_name
from refute.authoring.selection import select
from refute.base import limits
from refute.base.errors import PlanError, TableError
from refute.base.files import read_bytes
from refute.base.project import Where
from refute.plan.sealing import open_sealed
from refute.rules import judge as rules
from refute.rules.added import measured
from refute.rules.summary import verdict_lines
from refute.rules.table import parse_table
from refute.study import emptiness, inputs


def judge(study: Where, scores: Where) -> Result:
    """Apply the sealed rules of CLAIM/STUDY to a table with one row for each output. No receipt is written.

    A broken plan or table raises `RefuteError`.
    """
    root, name = selection = select(study)
    if selection.is_claim:
        raise PlanError(f"{name!r} is not a study's name. Choose from {', '.join(selection.studies())}.")
    sealed, path = open_sealed(root, name), Path(scores).expanduser()
    plan, data = sealed.scored_plan, read_bytes(path, limits.TABLE_BYTES, TableError)
    plan.require_distinct_columns()
    table = parse_table(data, path, plan)
    emptiness.require_a_test(table, plan, emptiness.outputs_in(data, path, plan), None)
    with inputs.confined(sealed):
        judgement, figures = rules.judge(table, plan), rules.figures(table, plan)
    lines = (
        *verdict_lines(name, judgement, plan, figures),
        *(f"  {line}" for line in [measured(plan), *rules.flags(figures)]),
    )
    judged = Study.of(name, judgement, lines, plan, figures=figures, measured=measured(plan), _scores=(plan, data))
    return Result(name, by_own_name([judged]))
