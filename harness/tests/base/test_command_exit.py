"""No accident makes the `refute` command exit 1, which means FAIL, or 0."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from tests.support.command import refute

FULL = Path("/dev/full")


@pytest.mark.skipif(not FULL.exists(), reason="needs /dev/full")
@pytest.mark.parametrize("sink", ["closed pipe", "full disk"])
@pytest.mark.parametrize("arguments", [["--help"], ["store", "--artifacts=."], ["store", "--artifacts=absent"]])
def test_output_that_cannot_be_written(tmp_path, sink, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, FULL.open("w") as full:
        output = pipe if sink == "closed pipe" else full
        done = subprocess.run(
            [sys.executable, "-m", "refute", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
            stdout=output,
            stderr=output,
            check=False,
        )
    assert done.returncode == 12


@pytest.mark.parametrize(
    ("ending", "code"),
    [(typer.Abort(), 12), (SystemExit(0), 12), (SystemExit(1), 12), (typer.Exit(1), 1), (typer.BadParameter(""), 2)],
)
def test_only_a_command_itself_gives_a_verdicts_code(tmp_path, monkeypatch, ending, code):
    def end(_):
        raise ending

    monkeypatch.setattr("refute.receipts.housekeeping.take_stock", end)
    assert refute("store", "--artifacts", tmp_path).code == code
