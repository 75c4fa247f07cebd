"""The `refute` command. Each public module here holds the command of its name, and imports its work only when run."""

import io
import pkgutil
import sys
import traceback

import typer

from refute import __version__
from refute.base.errors import RefuteError
from refute.base.streams import finish_output
from refute.verdict import Verdict

USAGE_ERROR = 2


def build_app() -> typer.Typer:
    app = typer.Typer(
        help=f"refute {__version__}: try to falsify claims about features inside generative models.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            command = pkgutil.resolve_name(f"{__name__}.{module.name}:{module.name}")
            app.add_typer(command, name=module.name) if isinstance(command, typer.Typer) else app.command()(command)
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
