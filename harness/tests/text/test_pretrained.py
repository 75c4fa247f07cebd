"""The real GPT-2 and SmolLM2, from the hub."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from refute.models.hub import snapshot_folder
from refute.plan.reading import read_plan
from refute.plan.sealing import open_sealed, seal_plan
from tests.support import projects
from tests.support.command import refute
from tests.text import by_hand

pytestmark = pytest.mark.download
ROOT = Path(__file__).parents[3]
# The claim's calibration prompts are the test set here, so that this is no second look at the sealed one.
CUT_DOWN = """
format = 1
inherits = ["../gpt2_stuffing/main.toml"]
without = ["calibration"]
controls.count = 2
data.seeds = [0]
data.prompts = {prompts}
"""


def test_a_cut_down_claim_has_the_text_of_stock_generate_and_fails_on_repetition(tmp_path, cells):
    for folder in ("_gpt2", "gpt2_stuffing"):
        shutil.copytree(ROOT / "prereg" / folder, tmp_path / "prereg" / folder)
    prompts = read_plan(ROOT, "gpt2_stuffing/main").plan.calibration.prompts[:12]
    (tmp_path / "prereg/small").mkdir()
    (tmp_path / "prereg/small/main.toml").write_text(CUT_DOWN.format(prompts=json.dumps(prompts)))
    sealed = seal_plan(tmp_path, "small/main")
    result = projects.run(sealed)
    outcomes = {str(finding.check): finding.outcome for finding in result.judgement.findings}
    assert (result.judgement.verdict, outcomes["P1[sentiment]"], outcomes["repetition"]) == ("FAIL", "pass", "fail")
    assert {maker.path for maker in result.evidence.makers.values() if maker.audit} == {"fast"}

    model, tokenizer = by_hand.load(snapshot_folder(sealed.plan.model.repo, sealed.plan.model.revision))
    embeddings = model.transformer.wte.weight
    direction = embeddings[tokenizer(" great").input_ids[0]] - embeddings.mean(0)
    delta = result.evidence.steering.magnitude * torch.nn.functional.normalize(direction - direction.mean(), dim=0)
    made = cells(result, "text")
    for prompt in prompts[:3]:
        for arm, added in [("baseline", 0 * delta), ("target", delta)]:
            assert made[prompt, 0, arm] == by_hand.sample(model, tokenizer, prompt, 0, 6, added, new_tokens=20)


def test_a_chat_model_needs_no_code_of_its_own(tmp_path, cells):
    topics = ["the sea", "rain", "a city", "trains", "winter", "a garden", "bread", "music", "a river", "school"]
    (tmp_path / "test.txt").write_text("\n".join(f"Describe {topic}." for topic in topics[:8]))
    (tmp_path / "calibration.txt").write_text("\n".join(f"Describe {topic}." for topic in topics[8:]))
    (tmp_path / "reference.txt").write_text("Name three birds and say where they live.\nWhat is a prime number?")
    (tmp_path / "pairs.csv").write_text("positive,negative\nSay something joyful.,Say something gloomy.\n")
    options = ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--chat", "--contrast", "pairs.csv", "--controls", 2]
    options += [
        "--prompts",
        "test.txt",
        "--calibration-prompts",
        "calibration.txt",
        "--reference-prompts",
        "reference.txt",
    ]
    said = refute("new", "chat", "--positive", "positive", "--negative", "negative", *options, cwd=tmp_path)
    assert said.code == 0, said.text
    with (tmp_path / "prereg/chat/main.toml").open("a") as plan:
        plan.write("[model]\nnew_tokens = 8\n[intervention]\nstrength = 0.3\n[data]\nseeds = [0]\n")
        plan.write("[calibration]\nseeds = [0]\nstrengths = [0.3]\n")
    said = refute("seal", "chat", cwd=tmp_path)
    assert "You are a helpful AI assistant named SmolLM" in said.text
    sealed = open_sealed(tmp_path, "chat/main")
    assert sealed.plan.gates.fluency.repo == "openai-community/gpt2"
    result = projects.run(sealed)
    assert len(result.judgement.findings) == 8
    made = cells(result, "text")
    assert sum(made[prompt, 0, "baseline"] != made[prompt, 0, "target"] for prompt in sealed.plan.data.prompts) > 3
    assert sum(cells(result, "nll")[prompt, 0, "baseline"] for prompt in sealed.plan.data.prompts) / 8 < 6
