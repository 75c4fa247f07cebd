"""Input past a limit is refused by name, in a process that has far too little memory to take it in."""

import os
import resource
import subprocess
import sys

import pytest

from refute.base import limits
from tests.support import projects
from tests.support.painted import add_study

MEMORY_CAP = 400 * limits.MIB


def capped(root, *arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    command, environment = [sys.executable, "-m", "refute", *arguments], os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    finished = subprocess.run(command, cwd=root, env=environment, preexec_fn=cap, capture_output=True, text=True)
    assert finished.returncode == 12
    return finished.stdout + finished.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": {"prompts": [f"p{n}" for n in range(limits.PROMPTS + 1)]}}, "data.prompts"),
        ({"data": {"seeds": list(range(limits.SEEDS + 1))}}, "data.seeds"),
        ({"data": {"prompts": [f"p{n}" for n in range(1000)], "seeds": list(range(1000))}}, "5,000,000 images"),
        ({"controls": {"count": 10**9}}, "controls.count"),
        ({"rules": {"resamples": 10**12}}, "rules.resamples"),
        ({"model": {"size": 2**20}}, "model.size"),
    ],
    ids=["prompts", "seeds", "images", "arms", "resamples", "size"],
)
def test_an_oversized_plan(tmp_path, models, change, message):
    projects.write_plan(tmp_path, "demo/main", projects.crop_plan(models, **change))
    assert message in capped(tmp_path, "seal", "demo/main")


@pytest.mark.parametrize("name", ["scores.csv", "prereg/demo/main.toml", "prereg/demo/main.seal.json", "readers.py"])
def test_an_oversized_file(tmp_path, name):
    add_study(tmp_path, "demo/main")
    with (tmp_path / name).open("a") as file:
        file.truncate(8 * 2**30)
    assert "the file is over the limit of" in capped(tmp_path, "judge", "demo/main", "scores.csv")
