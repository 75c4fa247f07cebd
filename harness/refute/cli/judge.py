import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from refute.cli._options import Study


def judge(
    study: Study,
    scores: Annotated[Path, typer.Argument(metavar="SCORES.csv", help="One row per image.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Apply a sealed plan's rules to a score table from anywhere. The exit code is the verdict."""
    from refute.api import judging
    from refute.api.results import Study as Judged
    from refute.base.errors import RefuteError
    from refute.rules.summary import verdict_lines
    from refute.verdict import Judgement, Verdict

    try:
        [judged] = judging.judge(study, scores).studies.values()
    except RefuteError as error:
        withheld = Judgement(Verdict.NO_VERDICT, str(error), ())
        judged = Judged.of(study, withheld, verdict_lines(study, withheld))
    if as_json:
        result = {"verdict": judged.verdict, "reason": judged.reason, "notes": judged.notes}
        findings = [{"rule": f.rule, "scorer": f.scorer} | asdict(f) for f in judged.findings]
        print(json.dumps(result | {"rules": findings, "figures": judged.figures, "measured": judged.measured}))
    else:
        print(judged)
    raise typer.Exit(judged.verdict.exit_code)
