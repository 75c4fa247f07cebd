"""Whatever stops a run, the same command carries on to the same scores."""

import errno
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from refute.base.errors import ExperimentError
from refute.compute import runner, session
from refute.compute.device import DeviceWorker
from refute.compute.image_generation import ImageGeneration
from tests.support import projects

SIX_PAIRS = {"seeds": [0, 1, 2]}


@pytest.fixture
def sealed(tmp_path, models):
    return projects.seal(tmp_path, "demo/main", projects.whole_image_plan(models, data=SIX_PAIRS))


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory, models):
    plan = projects.whole_image_plan(models, data=SIX_PAIRS)
    return projects.run(projects.seal(tmp_path_factory.mktemp("whole"), "demo/main", plan), models).files["scores.csv"]


@pytest.mark.parametrize(
    ("owner", "name", "at", "fault", "seen"),
    [
        (ImageGeneration, "start", 4, KeyboardInterrupt(), KeyboardInterrupt),
        (ImageGeneration, "start", 4, torch.OutOfMemoryError(), ExperimentError),
        (Path, "write_bytes", 48, OSError(errno.ENOSPC, "No space left on device"), OSError),
        (Path, "replace", 55, OSError(errno.ENOSPC, "No space left on device"), OSError),
    ],
    ids=["ctrl-c", "gpu-memory", "disk-full", "disk-full-later"],
)
def test_a_run_resumes_after_a_fault(sealed, models, uninterrupted, monkeypatch, started, owner, name, at, fault, seen):
    original, calls = getattr(owner, name), itertools.count()

    def failing(*arguments):
        if next(calls) >= at:
            raise fault
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, failing)
        with pytest.raises(seen):
            projects.run(sealed, models)
    before = len(started)
    assert projects.run(sealed, models).files["scores.csv"] == uninterrupted
    assert 3 < before < len(started)
    assert len(started) - len({job.key for job in started}) <= runner.IN_FLIGHT
    assert not list(sealed.root.rglob("*.partial"))


@pytest.mark.parametrize("devices", [1, 2])
def test_two_runs_on_one_store_wait_for_one_device_and_share_two(
    sealed, models, uninterrupted, monkeypatch, started, devices
):
    if devices == 2:
        monkeypatch.setattr(DeviceWorker, "name", property(lambda worker: f"device-{worker.settings.worker}"))
    benches, start, one_at_a_time = set(), DeviceWorker.start, ThreadPoolExecutor(1)

    def noted(worker, job, inputs):
        benches.add(worker)
        # Loading a model changes torch's global state, which two processes would not share.
        return one_at_a_time.submit(start, worker, job, inputs).result()

    check = session.Session.check
    monkeypatch.setattr(DeviceWorker, "start", noted)
    monkeypatch.setattr(
        session.Session, "check", lambda e, p: (e.worker(), one_at_a_time.submit(check, e, p).result())[1]
    )
    with ThreadPoolExecutor() as pool, one_at_a_time:
        results = list(pool.map(lambda worker: projects.run(sealed, models, worker=worker), range(2)))
    assert [result.files["scores.csv"] for result in results] == [uninterrupted] * 2
    assert len(started) == len({job.key for job in started})
    assert len(benches) == devices


@pytest.mark.slow
def test_lab_runs_that_are_killed_resume_to_the_same_scores_and_verify(pytestconfig):
    script = pytestconfig.rootpath / "harness/benchmarks/kills.py"
    finished = subprocess.run(
        [sys.executable, script, "--kills=3", "--kills-per-run=3"], capture_output=True, text=True
    )
    assert "3 kills in 1 runs: all ended" in finished.stdout, finished.stdout + finished.stderr
