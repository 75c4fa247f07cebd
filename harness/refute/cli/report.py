from pathlib import Path
from typing import Annotated

import typer

from refute.cli._options import Artifacts


def report(
    claims: Annotated[
        list[str] | None, typer.Argument(metavar="[CLAIM]...", help="Default: every claim that has a run.")
    ] = None,
    artifacts: Artifacts = None,
    no_images: Annotated[
        bool, typer.Option("--refute-no-images", "--no-images", help="Leave images out, as a licence may require.")
    ] = False,
) -> None:
    """Check the runs again, then rebuild each claim's report.html and the index of all claims."""
    from refute.base import project
    from refute.base.errors import ReceiptError
    from refute.report import claims_with_runs, write_claim_report, write_index

    if artifacts:
        folder = artifacts.expanduser().resolve()
        # The runs may be anywhere, with no project at all.
        places = (folder.parent, Path.cwd(), *Path.cwd().parents)
        root = next((one for one in places if (one / "prereg").is_dir()), None)
    else:
        folder = project.artifacts_folder(root := project.find_root(Path.cwd()))
    # A shell completes a claim to its folder, such as claims/lab_mouth/.
    names = [Path(claim).name for claim in claims] if claims else claims_with_runs(folder)
    if not names or not folder.is_dir():
        raise ReceiptError(f"{folder} holds no run. Run a claim with pytest first, or name a folder with --artifacts.")
    try:
        for name in names:
            print(write_claim_report(folder, name, images=not no_images, recheck=True, root=root))
    finally:
        print(write_index(folder, root=root))
