"""Alter any one file that a run opened, and the same seal gives no other result."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from refute.base.errors import RefuteError
from refute.plan.sealing import open_sealed
from tests.support import language, painted, projects

STUDY = "c/s"
# safetensors, tokenizers and sentencepiece open these from native code, which no audit hook sees.
NATIVE = ("*.safetensors", "tokenizer.json", "*.model")
SCORER = """
from safetensors.torch import load_file

class Length:
    def __init__(self, folder, device):
        self.scale = float(load_file(folder / "own" / "scale.safetensors")["scale"])

    def score(self, texts, prompts):
        from own.counting import count

        return [self.scale * count(text) for text in texts]
"""
COUNTING = """
from pathlib import Path

def count(text):
    return sum(map(text.count, (Path(__file__).parent / "letters.txt").read_text()))
"""
ALTERATIONS = {
    "append": lambda path, data: path.write_bytes(data + b" "),
    "flip": lambda path, data: path.write_bytes(data[:-2] + bytes([data[-2] ^ 1]) + data[-1:]),
    "delete": lambda path, data: path.unlink(),
}
recordings = []


def record(event, arguments):
    if recordings and event == "open" and not isinstance(arguments[0], int):
        recordings[-1].add(os.fsdecode(arguments[0]))


def text_study(root, request):
    """Written by hand, with only its weights pinned."""
    for name in ("gpt2", "opt", "embedder", "sentiment"):
        shutil.copytree(request.getfixturevalue("language_models") / name, root / "models" / name)
    (root / "own").mkdir()
    for name, text in {"scorer.py": SCORER, "counting.py": COUNTING, "letters.txt": "aeiou"}.items():
        (root / "own" / name).write_text(text)
    save_file({"scale": torch.tensor(2.0)}, root / "own/scale.safetensors")
    own = {
        "scorers": {"own": {"kind": "custom", "code": "own/scorer.py:Length"}},
        "rules": {"min_effect": {"own": 1.0}},
    }
    plan = language.sampled_plan(root / "models", **own)
    for source in (plan["model"], plan["scorers"]["judge"], *plan["gates"].values()):
        source["sha256"] = {"model.safetensors": source["sha256"]["model.safetensors"]}
    projects.seal_fully(root, STUDY, plan)


def stand_in_study(root, request):
    """Its models are the hub's, so sealing cannot see the folders that stand in for them."""
    for name in ("sdxl", "sae", "clip"):
        shutil.copytree(request.getfixturevalue("models") / name, root / "models" / name)
    projects.seal_fully(root, STUDY, projects.whole_image_plan(root / "models"))


def existing_study(root, request):
    painted.add_study(root, STUDY, seal=projects.seal_fully)


def run(root):
    return projects.run(open_sealed(root, STUDY), root / "models").files["scores.csv"]


@pytest.fixture(scope="module")
def recorder():
    sys.addaudithook(record)


@pytest.fixture(scope="module", params=[text_study, stand_in_study, existing_study])
def finished(request, tmp_path_factory, recorder):
    """A project, the scores of its first run, and its files that the run opened."""
    root = tmp_path_factory.mktemp("project")
    (root / "models").mkdir()
    request.param(root, request)
    before = {path for path in root.rglob("*") if path.is_file() and "artifacts" not in path.parts}
    recordings.append(set())
    scores = run(root)
    opened = {*map(Path, recordings.pop()), *(path for pattern in NATIVE for path in root.rglob(pattern))}
    return root, scores, sorted(opened & before)


@settings(max_examples=40)
@given(data=st.data(), alteration=st.sampled_from(sorted(ALTERATIONS)))
def test_no_file_that_a_run_opened_can_change_under_its_seal(finished, data, alteration):
    root, scores, opened = finished
    path = data.draw(st.sampled_from(opened))
    original = path.read_bytes()
    ALTERATIONS[alteration](path, original)
    try:
        if alteration == "append" and path.name.endswith((".seal.json", ".lock.json")):
            # Records count by what they say.
            assert run(root) == scores
        else:
            with pytest.raises(RefuteError):
                run(root)
    finally:
        path.write_bytes(original)


def test_the_restored_project_gives_its_scores_again(finished):
    root, scores, opened = finished
    assert len(opened) > 15
    assert run(root) == scores
