"""Human checks over painted images, with answers made up from the key."""

import json
from datetime import UTC, datetime, timedelta
from itertools import count

from refute.plan.sealing import open_sealed
from refute.rating import intake, packet
from refute.rating.custody import Custody
from refute.receipts.runs import write_run
from tests.support import painted, projects

STUDY = "paint/human"
OTHER_SIDE = {"left": "right", "right": "left"}
MODULE = f"""from pytest_refute import HumanStudy


class TestHuman(HumanStudy):
    plan = "{STUDY}"
"""
# For `browser.visit`: the page's pauses between screens take no time.
NO_PAUSES = "{ const later = setTimeout; window.setTimeout = (act) => later(act); }"
_sittings = count()


def run_main(root):
    sealed = open_sealed(root, "paint/main")
    return write_run(root / "artifacts", sealed, projects.run(sealed))


def painted_project(root):
    """Its study `main` has run, on 8 prompts and 2 seeds."""
    painted.add_study(root, "paint/main")
    run_main(root)
    return root


def human_plan(root, **changes):
    plan = {
        "format": 1,
        "kind": "human",
        "statement": "A person sees that the target is redder.",
        "images_from": "main",
        "question": "Which is redder?",
        "raters": ["rater_1"],
        "catch_pairs": 4,
        "amendment": {"seen": "Nothing.", "parents": {"main": open_sealed(root, "paint/main").seal.sha256}},
        "rules": {"max_p": 0.01, "min_share": 0.7},
    }
    return projects.merged(plan, changes)


def add_human(root, **changes):
    (root / "claims/paint/test_human.py").write_text(MODULE)
    projects.seal(root, STUDY, human_plan(root, **changes))
    return custody(root)


def custody(root):
    return Custody(open_sealed(root, STUDY), root / "artifacts")


def answers(key, rater="rater_1", *, wrong=(), marked=(), **changes):
    """Chooses the steered image, but on the real pairs whose places are in `wrong`."""
    places = count()
    choices = []
    for number, pair in enumerate(key.pairs, start=1):
        place = next(places) if pair.steered else None
        side = OTHER_SIDE[pair.steered] if place in wrong else pair.steered or "left"
        choices.append({"pair": number, "side": side, "seen_before": place in marked})
    started = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=next(_sittings))
    return {
        "format": 1,
        "packet": key.digest(),
        "rater": rater,
        "scripted": False,
        "seen": [],
        "started_at": started.isoformat(),
        "choices": choices,
    } | changes


def save(root, given):
    path = root / f"answers-{next(_sittings)}.json"
    path.write_text(json.dumps(given))
    return path


def score(root, *given, **options):
    return intake.score(custody(root), [save(root, one) for one in given], **options)


def finish(root, *given):
    return write_run(root / "artifacts", custody(root).sealed, score(root, *given))


def human_run(root, *wrong, scripted=False):
    """A finished run, with one rater for each set of wrong answers. Makes the project if `root` has none."""
    if not (root / "prereg/paint/main.toml").exists():
        painted_project(root)
    by_rater = {f"rater_{number}": places for number, places in enumerate(wrong or [()], start=1)}
    key = packet.pack(add_human(root, raters=list(by_rater))).dossier.key
    return finish(root, *(answers(key, name, wrong=places, scripted=scripted) for name, places in by_rater.items()))


def wait_for_pair(page, number, state="ready"):
    page.wait_for_function(
        """([number, state]) => document.querySelector(`#rating:not([hidden]) [data-state=${state}]`)
            && parseInt(document.getElementById("position").textContent) === number""",
        arg=[number, state],
    )
