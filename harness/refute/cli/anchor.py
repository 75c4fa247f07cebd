from pathlib import Path
from typing import Annotated

import typer

from refute.base.errors import SigningError
from refute.cli._options import Artifacts
from refute.cli.sign import PrivateKey, signed_log

WHERE = (
    "give --trusted-root and --signing-config. Sigstore's are trusted_root.json and "
    "signing_config_rekor_v2.v0.2.json, in https://github.com/sigstore/root-signing/tree/main/targets"
)


def anchor(
    trusted_root: Annotated[
        Path | None, typer.Option(metavar="FILE", envvar="REFUTE_TRUSTED_ROOT", help="Sigstore's trusted root.")
    ] = None,
    signing_config: Annotated[
        Path | None, typer.Option(metavar="FILE", envvar="REFUTE_SIGNING_CONFIG", help="It must list Rekor v2.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Publish without asking.")] = False,
    again: Annotated[bool, typer.Option("--again", help="Submit although the last attempt may be public.")] = False,
    private_key: PrivateKey = None,
    artifacts: Artifacts = None,
) -> None:
    """Sign, then publish the hash of the log in Sigstore's Rekor, for good. It shows what that is, and asks first."""
    from refute import signing

    signing.require_extra()
    from refute.signing.anchoring import Anchoring
    from refute.signing.bundles import Trust
    from refute.signing.services import Services

    if not trusted_root or not signing_config:
        raise SigningError(WHERE)
    services = Services.read(signing_config, Trust.read(trusted_root).root)
    with signed_log(private_key, artifacts) as keeper:
        anchoring = Anchoring(keeper, services)
        logged = anchoring.resume(again=again)
        if not logged and anchoring.has_news:
            proposal = anchoring.propose()
            print(*anchoring.disclosure(proposal), sep="\n")
            if not yes and not typer.confirm("Publish them?"):
                raise SigningError("nothing was published")
            logged = anchoring.submit(proposal)
        print(f"Anchored at {logged}." if logged else "Everything is anchored already. Nothing was sent.")
        for study in anchoring.place_plan_anchors():
            print(f"{study}: its anchor is now beside its seal")
        if logged and anchoring.has_news:
            print("That finished an earlier submission. Run `refute anchor` again for what is newer.")
        print("Commit prereg/: Rekor does not give out a proof twice.")
