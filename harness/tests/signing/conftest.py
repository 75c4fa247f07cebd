import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from tests.receipts.helpers import amendment_of, lab_plan, run_study
from tests.signing.stand_in import StandIn
from tests.support import projects
from tests.support.command import refute


@dataclass(frozen=True)
class Author:
    """A project, and its key in a folder beside it."""

    home: Path
    server: StandIn

    @property
    def root(self):
        return self.home / "project"

    @property
    def log(self):
        return self.root / "prereg/_log"

    @property
    def private_key(self):
        return self.home / "keys/key.pem"

    @property
    def key(self):
        return ["--key", self.home / "keys/key.pub"]

    @property
    def trust(self):
        return [*self.key, "--trusted-root", self.server.root]

    @property
    def run(self):
        return max((self.root / "artifacts/lab/crops").iterdir())

    def sign(self):
        return refute("sign", "--private-key", self.private_key, cwd=self.root)

    def anchor(self, *options, typed="y\n"):
        files = ["--trusted-root", self.server.root, "--signing-config", self.server.config]
        return refute("anchor", "--private-key", self.private_key, *files, *options, cwd=self.root, typed=typed)

    def copy(self, home):
        return replace(self, home=shutil.copytree(self.home, home))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("the stand-in timestamp authority needs openssl")
    with StandIn(tmp_path_factory.mktemp("stand-in")) as running, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield running
        running.shutdown()


@pytest.fixture(scope="session")
def sealed_once(tmp_path_factory, server):
    author = Author(tmp_path_factory.mktemp("author"), server)
    first = projects.seal(author.root, "lab/main", lab_plan())
    amendment = lab_plan(crops=True, amendment=amendment_of(first), data={"seeds_from_anchor": True})
    projects.seal(author.root, "lab/crops", amendment)
    return author


@pytest.fixture(scope="session")
def finished_once(tmp_path_factory, sealed_once):
    author = sealed_once.copy(tmp_path_factory.mktemp("finished") / "home")
    assert author.anchor().code == 0
    run_study(author.root, "lab/main")
    run_study(author.root, "lab/crops")
    assert author.anchor().code == 0
    return author


def _own_copy(author, tmp_path):
    author.server.requests.clear()
    yield author.copy(tmp_path / "home")
    author.server.replies.clear()


@pytest.fixture
def author(sealed_once, tmp_path):
    """Has sealed a lab plan, and an amendment that draws its seeds."""
    yield from _own_copy(sealed_once, tmp_path)


@pytest.fixture
def finished(finished_once, tmp_path):
    """Has then anchored, run both, and anchored again."""
    yield from _own_copy(finished_once, tmp_path)
