import shutil

import pytest

from refute.base.errors import ExperimentError, ReceiptError
from refute.plan.sealing import open_sealed
from refute.receipts import housekeeping
from refute.receipts.runs import write_run
from refute.receipts.store import Store
from refute.verification.run import verify_run
from tests.support import projects
from tests.support.command import refute


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory, models):
    """One run with a receipt, and one on other seeds without."""
    root = tmp_path_factory.mktemp("two_runs")
    sealed = projects.seal(root, "demo/kept", projects.whole_image_plan(models))
    run = write_run(root / "artifacts", sealed, projects.run(sealed, models))
    projects.run(projects.seal(root, "demo/other", projects.whole_image_plan(models, data={"seeds": [1, 2]})), models)
    return root, run.relative_to(root)


@pytest.fixture
def kept(two_runs, tmp_path):
    root, run = two_runs
    shutil.copytree(root, tmp_path, dirs_exist_ok=True)
    return open_sealed(tmp_path, "demo/kept"), tmp_path / run


def test_pruning_deletes_only_what_no_receipt_refers_to(kept, tmp_path, models, started):
    (sealed, run), artifacts = kept, tmp_path / "artifacts"
    images = housekeeping.take_stock(artifacts)["images"]
    assert (len(images.kept), len(images.loose)) == (20 + 3, 10)
    assert housekeeping.prune(artifacts) > 0
    assert [path.exists() for path in images.kept + images.loose] == [True] * 23 + [False] * 10
    started.clear()
    projects.run(sealed, models)
    assert not started
    assert not verify_run(run, store=Store.of(artifacts)).problems


def test_the_command_deletes_nothing_unless_asked(kept, tmp_path):
    before = set(tmp_path.rglob("*.png"))
    refute("store", cwd=tmp_path)
    assert set(tmp_path.rglob("*.png")) == before
    refute("store", "--prune", cwd=tmp_path)
    assert len(set(tmp_path.rglob("*.png"))) == len(before) - 10


def test_nothing_is_pruned_while_a_run_is_at_work(kept, tmp_path):
    with Store.of(tmp_path / "artifacts").using(), pytest.raises(ExperimentError, match="a run is using"):
        housekeeping.prune(tmp_path / "artifacts")


def test_nothing_is_pruned_while_a_run_folder_is_damaged(kept, tmp_path):
    (kept[1] / "units.csv").write_text("key\n")
    with pytest.raises(ReceiptError, match="cannot tell what"):
        housekeeping.prune(tmp_path / "artifacts")
    assert len(list(tmp_path.rglob("*.png"))) == 33
