import os
import shutil

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

if not shutil.which("nvidia-smi"):
    # The kernels' tests then run in Triton's interpreter. It must be chosen before Triton is imported.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder of shrunken models, for --refute-models. Tests that change one copy it first."""
    from tests.support.shrunken import build_all

    return build_all(tmp_path_factory.mktemp("models"))
