import csv
import io

import pytest

from refute.compute.device import DeviceWorker
from tests.support import projects


@pytest.fixture
def study(tmp_path, models):
    """Seal a plan under a new name, and run it on one store."""
    names = (f"demo/s{number}" for number in range(1000))

    def run(plan=None, folder=models, **settings):
        sealed = projects.seal(tmp_path, next(names), plan or projects.whole_image_plan(models))
        return projects.run(sealed, folder, **settings)

    return run


@pytest.fixture
def started(monkeypatch):
    """Every job that a worker starts."""
    jobs, start = [], DeviceWorker.start
    monkeypatch.setattr(DeviceWorker, "start", lambda self, job, inputs: jobs.append(job) or start(self, job, inputs))
    return jobs


@pytest.fixture
def rows():
    return lambda result, name="scores.csv": list(csv.DictReader(io.StringIO(result.files[name])))
