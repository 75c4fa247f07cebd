import pytest
import torch

from refute.models.loading import quieten_libraries


@pytest.fixture(autouse=True)
def as_in_a_run():
    quieten_libraries()
    with torch.no_grad():
        yield
