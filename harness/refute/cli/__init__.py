"""The `refute` command. Each public module here holds the command of its name, and imports its work only when run."""

import io
import pkgutil
import sys
import traceback
from itertools import chain
from typing import Any

import typer
from typer.core import TyperGroup

from refute import __version__
from refute.base.errors import RefuteError
from refute.base.streams import finish_output
from refute.verdict import Verdict

USAGE_ERROR = 2


# In the order in which they are needed.
GROUPS = {
    "Start a claim, then run it with `pytest claims/NAME`": [
        "demo",
        "new",
        "screen",
        "preview",
        "power",
        "seal",
        "fetch",
    ],
    "Read the results": ["report", "judge", "family", "rate"],
    "Share a claim, or check someone's": ["export", "verify", "reproduce", "sign", "anchor"],
    "Look after a project": ["stale", "store"],
}


class GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:<9}", self.commands[name].get_short_help_str(200)) for name in names])


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=GroupedCommands,
        help=f"refute {__version__}: try to falsify claims about features inside generative models.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in chain(*GROUPS.values()):
        command = pkgutil.resolve_name(f"{__name__}.{name}:{name}")
        app.add_typer(command, name=name) if isinstance(command, typer.Typer) else app.command()(command)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A prompt that the terminal cannot show must not cost a verdict.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Exit 1 means FAIL, so no error may leave with Python's default code.
    error = ""
    try:
        build_app()(prog_name="refute")
    except SystemExit as ending:
        # Typer also exits 1 on a closed pipe and at an unanswered prompt, and a plan's own code may call sys.exit.
        if isinstance(ending.__context__, typer.Exit) or ending.code == USAGE_ERROR:
            if finish_output():
                raise
        elif not ending.__context__:
            error = traceback.format_exc()
    except (RefuteError, OSError) as cause:
        error = f"refute: {cause}\n"
    except Exception:
        error = traceback.format_exc()
    finish_output(error)
    sys.exit(Verdict.NO_VERDICT.exit_code)
