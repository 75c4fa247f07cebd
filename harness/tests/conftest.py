import multiprocessing
import os
import shutil
from unittest import mock

import huggingface_hub
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# For tensors as small as these, transformers takes longer to start its threads than to load them.
os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
# Or each process of each `refute power` would import these anew.
multiprocessing.set_forkserver_preload(["refute.power.sizes", "scipy.special"])

if not shutil.which("nvidia-smi"):
    # The kernels' tests then run in Triton's interpreter. It must be chosen before Triton is imported.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session", autouse=True)
def shrunken_models_are_on_no_hub():
    """Sealing asks the hub for a generator's configs, and these repositories' names are made up."""
    model_info = huggingface_hub.model_info

    def answer(repo, **options):
        if repo.startswith("shrunken/"):
            raise ConnectionError("no hub has it")
        return model_info(repo, **options)

    with mock.patch.object(huggingface_hub, "model_info", answer):
        yield
