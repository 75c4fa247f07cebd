import shutil
from pathlib import Path

import pytest

from refute.plan.reading import read_plan
from tests.support import projects

ROOT = Path(__file__).parents[3]


@pytest.fixture
def root(tmp_path):
    """A project with a copy of the published claim's plans."""
    for folder in ("_shared", "feature_7446"):
        shutil.copytree(ROOT / "prereg" / folder, tmp_path / "prereg" / folder)
    return tmp_path


@pytest.fixture
def read(root):
    """Read a plan that inherits a published one, with these changes."""

    def read(like="main", **changes):
        plan = {"format": 1, "inherits": [f"../feature_7446/{like}.toml"]} | changes
        projects.write_plan(root, "mine/study", plan)
        return read_plan(root, "mine/study").plan

    return read
