import pytest
import torch

from refute.models.featurizers import load_featurizer
from refute.models.loading import Loading
from refute.plan.models import FeaturizerSpec


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def load(tmp_path):
    """Load a featurizer of 12 features and width 6, unless told otherwise, as a run does."""

    def load(kind, folder=tmp_path, width=6, source="", **fields):
        spec = FeaturizerSpec(**{"kind": kind, "path": "sae", "sha256": {"x": "0" * 64}, "features": 12} | fields)
        return load_featurizer(spec, Loading(folder, torch.device("cpu"), code={"own.py": source.encode()}), width)

    return load


@pytest.fixture
def pickled_code(tmp_path):
    """An object that leaves a file behind if it is ever unpickled."""
    trace = tmp_path / "ran"

    class Touch:
        def __reduce__(self):
            return open, (str(trace), "w")

    yield Touch()
    assert not trace.exists()
