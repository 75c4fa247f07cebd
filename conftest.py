import pytest


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder of shrunken models, for --refute-models. Tests that change one copy it first."""
    from tests.support.shrunken import build_all

    return build_all(tmp_path_factory.mktemp("models"))
