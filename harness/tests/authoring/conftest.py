import shlex

import pytest

from refute.base.errors import ModelError
from refute.models import hub
from tests.support import command


@pytest.fixture
def refute(tmp_path, monkeypatch):
    """Run a command in an empty folder, and require its exit code. Returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(words, *verbatim, code=0):
        ending, output = command.refute(*shlex.split(words), *verbatim, cwd=".")
        assert ending == code, output
        assert "Traceback" not in output
        return output

    return run


@pytest.fixture
def new(refute):
    """Start the claim `hat` about the lab. A later option overrides an earlier one."""
    texts = "--positive 'a photo of an animal wearing a hat' --negative 'a photo of an animal without a hat'"
    return lambda options="", *verbatim, name="hat", code=0: refute(
        f"new --preset lab {texts} {options}", *verbatim, "--", name, code=code
    )


@pytest.fixture(autouse=True)
def fake_hub(monkeypatch):
    """Repositories by name, each with its files' published hashes. Nothing can be downloaded."""
    repositories = {}

    def files(repo):
        if repo not in repositories:
            raise ModelError(f"cannot get {repo} from the hub")
        return repositories[repo]

    monkeypatch.setattr(hub, "latest_commit", lambda repo: "c" * 40)
    monkeypatch.setattr(hub, "list_files", lambda repo, revision: (revision.ljust(40, "f"), list(files(repo))))
    monkeypatch.setattr(hub, "describe", lambda repo, commit, name: (1, files(repo)[name]))
    monkeypatch.setattr(hub, "download", lambda *file: pytest.fail(f"downloaded {file}"))
    return repositories
