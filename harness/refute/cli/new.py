from pathlib import Path
from typing import Annotated, Any

import typer

from refute.authoring.choices import Choices, Preset, Pretrained, Strictness, StudyName


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The claim's name, such as feature_123.")],
    positive: Annotated[str, _option("TEXT", "What an image shows if the claim is true.")],
    negative: Annotated[str, _option("TEXT", "What it shows otherwise.")],
    preset: Annotated[Preset, typer.Option(help="The models and prompts to start from.")] = Preset.SDXL_TURBO,
    feature: Annotated[int | None, _option("N", "Leave it out to find one with `refute screen`.")] = None,
    statement: Annotated[str | None, _option("TEXT", "The claim, in one sentence.")] = None,
    present: Annotated[str | None, _option("TEXT", 'Asks for the concept: "{prompt} wearing a hat".')] = None,
    absent: Annotated[str | None, _option("TEXT", "Asks for its absence.")] = None,
    prompts: Annotated[Path | None, _option("FILE", "Test prompts, one a line.")] = None,
    calibration_prompts: Annotated[Path | None, _option("FILE", "Default: the last five of --prompts.")] = None,
    mask: Annotated[str | None, _option("centre|full|IMAGE", "Where to steer. Default: centre.")] = None,
    controls: Annotated[int | None, _option("N", "Default: 99, or 20 under the published rules.")] = None,
    rules: Annotated[Strictness, typer.Option(help="The rule sets.")] = Strictness.STRICT,
    study: Annotated[list[StudyName] | None, typer.Option(help="Write only this study.")] = None,
    detect: Annotated[list[str] | None, _option("TEXT", "What to crop. May be repeated.")] = None,
    scorer: Annotated[list[Pretrained] | None, typer.Option(help="In place of the preset's. May be repeated.")] = None,
    model: Annotated[str | None, _option("REPO[@COMMIT]|DIR", "An SDXL or Stable Diffusion 1.x pipeline.")] = None,
    steps: Annotated[int | None, _option("N", "Denoising steps.")] = None,
    guidance: Annotated[float | None, _option("X", "Classifier-free guidance.")] = None,
    size: Annotated[int | None, _option("PIXELS", "The side of an image.")] = None,
    sae: Annotated[str | None, _option("REPO[@COMMIT]|PATH", "An SAE, or a file of directions.")] = None,
    sae_file: Annotated[str | None, _option("PATH", "Which checkpoint, if --sae holds several.")] = None,
    sae_k: Annotated[int | None, _option("N", "Active features per patch, for Goodfire's format.")] = None,
    reads: Annotated[str | None, _option("output|output_minus_input", "What the SAE encodes.")] = None,
    site: Annotated[str | None, _option("BLOCK", "The SAE's block, such as mid_block.attentions.0.")] = None,
    images: Annotated[Path | None, _option("MANIFEST", "Judge existing images, in place of a generator.")] = None,
    origin: Annotated[str | None, _option("TEXT", "Who made those images, and how.")] = None,
) -> None:
    """Write a claim's plans and test modules, with every model pinned. Nothing is overwritten."""
    choices = Choices(**locals())
    from refute.authoring.new_claim import CLAIM, write_claim
    from refute.authoring.pinning import relative
    from refute.base import project
    from refute.base.errors import PlanError

    here = Path.cwd()
    try:
        root = project.find_root(here)
    except PlanError:
        root = here
    claim = write_claim(root, choices)
    print("Wrote", *(f"  {relative(path, here)}" for path in claim.files), *claim.notes, sep="\n")
    first, plan = next(iter(claim.plans.items()))
    pairs, arms = len(plan.data.pairs()), plan.arm_count
    print(f"\n{pairs} pairs x {arms} arms: {pairs * arms:,} test images{', on a GPU' * plan.needs_gpu}.")
    print("Read the plans and change what you like. Then:")
    todo = {
        f"refute power {first}": "see what this design can detect",
        f"refute seal {name}": "fix the plans, for good",
        f"pytest {relative(root / 'claims' / name, here)}": "get the verdict",
    }
    if feature is None and plan.featurizer and plan.featurizer.features > 1:
        todo = {f"refute screen {name}": f"rank features, then set one as `feature` in {CLAIM}"} | todo
    width = max(map(len, todo))
    print(*(f"  {command:<{width}}  # {purpose}" for command, purpose in todo.items()), sep="\n")
