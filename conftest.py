import atexit
import gc

import pytest


def pytest_configure():
    """Importing the model libraries and building models make many objects and little garbage."""
    gc.set_threshold(100_000)


def pytest_collection_finish():
    """The model libraries have made millions of objects by now, which every full collection would search again."""
    gc.freeze()
    # Or Triton reports its objects as leaks.
    atexit.register(gc.unfreeze)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder of shrunken models, for --refute-models. Tests that change one copy it first."""
    from tests.support.shrunken import build_all

    return build_all(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def language_models(tmp_path_factory):
    """A folder of small language models and judges."""
    from refute.models.loading import quieten_libraries
    from tests.support.language import build_all

    quieten_libraries()
    return build_all(tmp_path_factory.mktemp("language_models"))
