import csv
import io
import json

import pytest
import torch

from refute.models.loading import quieten_libraries
from tests.support import projects


@pytest.fixture(autouse=True)
def quiet_and_without_gradients():
    quieten_libraries()
    with torch.no_grad():
        yield


@pytest.fixture
def study(tmp_path):
    """Seal a plan under a new name, and run it on one store."""
    names = (f"demo/s{number}" for number in range(1000))
    return lambda plan, **settings: projects.run(projects.seal(tmp_path, next(names), plan), **settings)


@pytest.fixture
def cells():
    """One column of a result's score table, by prompt, seed and arm."""

    def read(result, column):
        rows = csv.DictReader(io.StringIO(result.files["scores.csv"]))
        return {(row["prompt"], int(row["seed"]), row["arm"]): json.loads(row[column] or "null") for row in rows}

    return read
