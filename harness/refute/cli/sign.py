from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refute.cli._options import Artifacts
from refute.verdict import Verdict

if TYPE_CHECKING:
    from refute.signing.keeper import Keeper

PrivateKey = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", envvar="REFUTE_PRIVATE_KEY", help="Made on first use. Default: in your user settings."
    ),
]


def sign(private_key: PrivateKey = None, artifacts: Artifacts = None) -> None:
    """Add every new seal, deviation and receipt to the project's log, and sign it. No network is used."""
    with signed_log(private_key, artifacts) as keeper:
        if keeper.log:
            print(f"{keeper.folder} has {keeper.log.head.size} signed entries. Commit it.")
            print(f"Publish {keeper.signer.public_path}: verifiers pass it to `refute verify --key`.")
        else:
            print("There is nothing to sign. Seal a plan with `refute seal` first.")


@contextmanager
def signed_log(private_key: Path | None, artifacts: Path | None) -> Iterator[Keeper]:
    """The log, locked and up to date. If anything had to be left out of it, the command ends with an error."""
    from refute import signing
    from refute.base import project

    signing.require_extra()
    from refute.signing.keeper import Keeper
    from refute.signing.keys import Signer

    root = project.find_root(Path.cwd())
    with Keeper.locked(root, Signer.open(root, private_key)) as keeper:
        added, left_out = keeper.sign(project.artifacts_folder(root, artifacts))
        for line in added:
            print(f"signed: {line}")
        for line in left_out:
            print(f"refute: not signed: {line}", file=sys.stderr)
        yield keeper
    if left_out:
        raise typer.Exit(Verdict.NO_VERDICT.exit_code)
