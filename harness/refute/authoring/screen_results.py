"""A screen's ranking: as a table, as lines for a terminal, and as a sheet of outputs to look at."""

import io
from collections.abc import Iterator

from PIL import Image, ImageDraw

from refute.authoring.screening import Ranking
from refute.base.pictures import decode_png
from refute.base.tabular import write_rows
from refute.plan.schema import Plan
from refute.receipts.store import Store
from refute.study.calibration import within

FORMAT = 1
SHEET_PAIRS, SHEET_SIDE, SHEET_MARGIN = 5, 160, 90


def _cost_names(ranking: Ranking) -> list[str]:
    return ["subject_drop" if column == "subject" else f"{column}_rise" for column in ranking.trials[0].costs]


def table(ranking: Ranking) -> bytes:
    header = ["rank", "feature", "strength", "effect", *_cost_names(ranking), "pairs", "density", "status", "format"]
    rows = (
        [
            *(rank, trial.arm.name, trial.strength),
            *(round(value, 4) for value in (trial.effect, *trial.costs.values())),
            *(len(trial.changes), ranking.densities.get(trial.arm.name), "exploratory", FORMAT),
        ]
        for rank, trial in enumerate(ranking.trials, start=1)
    )
    return write_rows(header, rows)


def lines(ranking: Ranking, plan: Plan) -> Iterator[str]:
    yield "  feature  strength  effect  pairs up" + "".join(
        f"{name.replace('_', ' '):>14}" for name in _cost_names(ranking)
    )
    for trial in ranking.trials[: ranking.finalists]:
        up = f"{sum(change > 0 for change in trial.changes)}/{len(trial.changes)}"
        strength = "" if trial.strength is None else f"{trial.strength:.3g}"
        flags = ""
        if not within(trial.costs, plan.calibration_limits):
            flags = "  loses the subject" if plan.output == "image" else "  too near a gate, or past it"
        flags += "  never fires on reference.prompts" * (ranking.densities.get(trial.arm.name) == 0)
        costs = "".join(f"{cost:14.2f}" for cost in trial.costs.values())
        yield f"{trial.arm.name:>9}{strength:>10}{trial.effect:8.2f}{up:>10}{costs}{flags}"


def sheet(ranking: Ranking, plan: Plan, store: Store) -> tuple[str, bytes]:
    """A file's suffix and contents: the baseline, then each finalist, on the first few pairs."""
    finalists = ranking.trials[: ranking.finalists]
    rows = [("baseline", list(ranking.baselines.values()))]
    rows += [(one.arm.name + (f" at {one.strength:g}" if one.strength else ""), one.outputs) for one in finalists]
    pairs = list(ranking.baselines)[:SHEET_PAIRS]
    if plan.output != "image":
        blocks = (
            "\n".join([f"{prompt!r}, seed {seed}", *(f"  {label:<16} {outputs[at]}" for label, outputs in rows)])
            for at, (prompt, seed) in enumerate(pairs)
        )
        return ".txt", "\n\n".join(["Exploratory.", *blocks, ""]).encode()
    picture = Image.new("RGB", (SHEET_MARGIN + len(pairs) * SHEET_SIDE, len(rows) * SHEET_SIDE), "white")
    draw = ImageDraw.Draw(picture)
    draw.text((6, 6), "exploratory", "black")
    for row, (label, images) in enumerate(rows):
        draw.text((6, (row + 0.5) * SHEET_SIDE), label.replace(" ", "\n", 1), "black", anchor="lm", font_size=18)
        for column, image in enumerate(images[: len(pairs)]):
            tile = decode_png(store.read_image(image)).resize((SHEET_SIDE, SHEET_SIDE))
            picture.paste(tile, (SHEET_MARGIN + column * SHEET_SIDE, row * SHEET_SIDE))
    picture.save(file := io.BytesIO(), "PNG")
    return ".png", file.getvalue()
