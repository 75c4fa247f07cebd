from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refute.cli._options import Artifacts, Study

if TYPE_CHECKING:
    from refute.rating.custody import Custody


def _custody(study: str, artifacts: Path | None) -> "Custody":
    from refute.base import project
    from refute.plan.sealing import open_sealed
    from refute.rating.custody import Custody
    from refute.rating.key import human_plan

    root, study = project.locate_study(study)
    sealed = open_sealed(root, study)
    human_plan(sealed)
    return Custody(sealed, project.artifacts_folder(root, artifacts))


def pack(
    study: Study,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: in artifacts/_packets/")] = None,
    artifacts: Artifacts = None,
) -> None:
    """Write the packet for raters and, elsewhere, its key, sealed by hash."""
    from refute.rating import packet
    from refute.rating.dossier import raters

    custody = _custody(study, artifacts)
    packed = packet.pack(custody, out)
    sealed, dossier = custody.sealed, packed.dossier
    print(
        f"{sealed.study}: packed {len(dossier.key.pairs)} pairs for {', '.join(raters(sealed))}"
        + ("" if packed.new_key else ", under the key that was already sealed"),
        f"  Packet: {packed.packet}",
        f"    Send raters this folder, or put it on any static host. They open {packet.PAGE}.",
        f"  Key:    {packed.key_file}",
        "    Keep it, and the report, from raters. Back its folder up: a plan has one key.",
        f"  Seal:   {custody.register_path}",
        f"    Commit it before anyone rates. The key's sha256 is {dossier.register.key}",
        f"  Then:   refute rate score {sealed.study} ANSWERS.json",
        sep="\n",
    )


def score(
    study: Study,
    answers: Annotated[
        list[Path] | None, typer.Argument(metavar="[ANSWERS.json]...", help="The files that raters saved.")
    ] = None,
    scripted: Annotated[
        bool, typer.Option("--scripted", help="A program or a model gave these answers: no verdict.")
    ] = False,
    no_images: Annotated[
        bool, typer.Option("--refute-no-images", "--no-images", help="Leave images out of the report.")
    ] = False,
    artifacts: Artifacts = None,
) -> None:
    """Record raters' answers and, once all are in, score them. The exit code is the verdict."""
    from refute.api.conclusions import write_report
    from refute.base import project
    from refute.base.errors import Awaiting
    from refute.rating import intake
    from refute.rating.summary import figure_lines
    from refute.receipts.runs import write_run
    from refute.receipts.schema import RECEIPT
    from refute.receipts.store import Store
    from refute.rules.summary import verdict_lines
    from refute.verdict import Verdict

    if scripted and not answers:
        raise typer.BadParameter("name the files that it applies to", param_hint="--scripted")
    custody = _custody(study, artifacts)
    study = custody.sealed.study
    recorded: list[str] = []
    try:
        result = intake.score(custody, answers or [], scripted=scripted, tell=recorded.append)
    except Awaiting as awaiting:
        status, *advice = str(awaiting).splitlines()
        print(f"{study}: {status}", *recorded, *advice, sep="\n  ")
        raise typer.Exit(Verdict.NO_VERDICT.exit_code) from None
    with Store.of(custody.artifacts).using():
        run = write_run(custody.artifacts, custody.sealed, result)
    details = [*figure_lines(result.figures), *recorded, f"Receipt: {run / RECEIPT}"]
    if result.secret:
        details.append("That run folder holds the key, so git ignores it and only you can read it.")
    print(*verdict_lines(study, result.judgement, custody.sealed.plan), *(f"  {line}" for line in details), sep="\n")
    claim, _ = project.split_study(study)
    _, where = write_report(custody.artifacts, claim, images=not no_images, root=custody.sealed.root)
    print(f"  {where}")
    raise typer.Exit(result.judgement.verdict.exit_code)


def replace(
    study: Study,
    old: Annotated[str, typer.Argument(help="The rater who will not count.")],
    new: Annotated[str, typer.Argument(help="Who rates in their place.")],
    why: Annotated[str, typer.Option(help="The reason.")],
    seen: Annotated[str, typer.Option(help="What you had seen by now, of any answers too.")],
    artifacts: Artifacts = None,
) -> None:
    """Replace a rater, in a recorded deviation."""
    from refute.rating.intake import replace_rater

    custody = _custody(study, artifacts)
    recorded = replace_rater(custody, old, new, why=why, seen=seen)
    print(
        f"{recorded.study}: deviation recorded. {recorded.what}",
        f"  `refute rate pack {recorded.study}` puts {new} on the page. The key stays the same.",
        sep="\n",
    )


rate = typer.Typer(help="Have people judge a study's images, blind.", no_args_is_help=True)
for command in (pack, score, replace):
    rate.command()(command)
