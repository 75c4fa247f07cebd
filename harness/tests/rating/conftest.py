import shutil

import pytest

from tests.rating import helpers


@pytest.fixture(scope="session")
def painted_once(tmp_path_factory):
    return helpers.painted_project(tmp_path_factory.mktemp("painted"))


@pytest.fixture
def root(painted_once, tmp_path):
    """A project of this test's own, whose study paint/main has run."""
    return shutil.copytree(painted_once, tmp_path / "project")
