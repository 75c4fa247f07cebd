import shutil

import pytest

from tests.receipts.helpers import painted_chain


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    return painted_chain(tmp_path_factory.mktemp("painted"))


@pytest.fixture
def run(original, tmp_path):
    """A copy, away from its project and its images."""
    return shutil.copytree(original, tmp_path / "copies/of/one/run")
