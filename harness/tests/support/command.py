"""Run the `refute` command in this process."""

import io
import os
from contextlib import chdir, redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from refute.cli import main


class Said(NamedTuple):
    code: int
    text: str

    @property
    def headline(self):
        return self.text.splitlines()[0]


def refute(*arguments, cwd=os.sep, typed=""):
    output, errors = io.StringIO(), io.StringIO()
    with (
        chdir(cwd),
        mock.patch("sys.argv", ["refute", *map(str, arguments)]),
        mock.patch("sys.stdin", io.StringIO(typed)),
        redirect_stdout(output),
        redirect_stderr(errors),
    ):
        try:
            main()
        except SystemExit as ending:
            return Said(ending.code, output.getvalue() + errors.getvalue())
    raise AssertionError("the command did not exit")
