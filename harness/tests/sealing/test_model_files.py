"""Files that appear beside a model, or that its configs point to."""

import hashlib
import json
import shutil

import huggingface_hub
import pytest

from refute.base.errors import ModelError, SealError
from refute.models import hub
from refute.models.library import Library
from refute.plan.text_models import LanguageModelSpec
from refute.receipts.runs import write_run
from refute.receipts.store import Store
from tests.support import language, projects

COMMIT = "a" * 40
HUB = {"repo": "tiny/gpt2", "revision": COMMIT}


@pytest.fixture
def folder(language_models, tmp_path):
    return shutil.copytree(language_models / "gpt2", tmp_path / "models/gpt2")


@pytest.fixture
def plan(folder):
    plan = language.logit_plan(folder.parent)
    plan["model"]["sha256"] = {"model.safetensors": plan["model"]["sha256"]["model.safetensors"]}
    return plan


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    def refuse(*_):
        raise ModelError("no network")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hub, "list_files", refuse)
    monkeypatch.setattr(hub, "describe", refuse)


@pytest.fixture
def snapshot(folder):
    """The model as the hub's client caches it."""
    snapshot = hub.snapshot_folder(HUB["repo"], COMMIT)
    snapshot.mkdir(parents=True)
    for file in list(folder.iterdir()):
        blob = file.rename(snapshot.parents[1] / hashlib.sha256(file.read_bytes()).hexdigest())
        (snapshot / file.name).symlink_to(blob)
    return snapshot


def write(path, text="{}"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def spec_of(plan, **changes):
    return LanguageModelSpec(**projects.merged(plan["model"], changes))


@pytest.mark.parametrize(
    "name", ["added_tokens.json", "processor_config.json", "additional_chat_templates/a.jinja", "tokenizer.model.v3"]
)
def test_a_file_added_after_sealing_is_named(tmp_path, folder, plan, name):
    sealed = projects.seal_fully(tmp_path, "c/s", plan)
    write(folder / name)
    with pytest.raises(SealError, match=f"model: {name} was added after c/s was sealed"):
        projects.run(sealed)


def test_a_file_that_no_loader_reads_may_be_added(tmp_path, folder, plan):
    sealed = projects.seal_fully(tmp_path, "c/s", plan)
    write(folder / "README.md")
    projects.run(sealed)
    assert not list(tmp_path.rglob("*.first-run.json"))


@pytest.mark.parametrize(
    ("config", "key", "target"),
    [
        ("config.json", "transformers_weights", "other.safetensors"),
        ("tokenizer_config.json", "vocab_file", "../elsewhere.json"),
    ],
)
def test_a_config_that_redirects_its_loader_is_refused(tmp_path, folder, plan, config, key, target):
    write(folder / config, json.dumps(json.loads((folder / config).read_text()) | {key: target}))
    write(folder / target)
    with pytest.raises(ModelError, match=f"{key} would load {target}"):
        projects.seal_fully(tmp_path, "c/s", plan)


def test_a_stand_in_may_not_add_to_a_plan_that_lists_every_file(tmp_path, folder):
    spec = spec_of(language.logit_plan(folder.parent), path=None, **HUB)
    library = Library(Store(tmp_path / "store"), tmp_path, folder.parent)
    library.fetch(spec)
    write(folder / "added_tokens.json")
    with pytest.raises(ModelError, match=r"added_tokens\.json cannot be checked"):
        library.fetch(spec)


@pytest.mark.parametrize("change", ["edited", "replaced", "added"])
def test_the_hubs_cache_is_held_to_its_own_hashes_offline(tmp_path, plan, snapshot, change):
    spec, library = spec_of(plan, path=None, **HUB), Library(Store(tmp_path / "store"), tmp_path, None)
    assert library.fetch(spec)[1] == library.recall(spec)
    path = snapshot / ("added_tokens.json" if change == "added" else "config.json")
    if change == "replaced":
        path.unlink()
    write(path)
    assert library.recall(spec) is None
    with pytest.raises(ModelError, match=path.name):
        library.fetch(spec)


def test_a_file_that_the_hub_does_not_list_is_refused(tmp_path, plan, snapshot, monkeypatch):
    listing = [file.name for file in snapshot.iterdir()]
    monkeypatch.setattr(hub, "list_files", lambda *_: (COMMIT, listing))
    write(snapshot / "added_tokens.json")
    with pytest.raises(ModelError, match=r"added_tokens\.json is not among the files of tiny/gpt2"):
        Library(Store(tmp_path / "store"), tmp_path, None).fetch(spec_of(plan, path=None, **HUB))


def test_a_seal_of_the_first_format_is_held_to_its_first_receipt(tmp_path, folder, plan, first_format):
    sealed = first_format(projects.seal(tmp_path, "c/s", projects.merged(plan, {"model": HUB | {"path": None}})))
    write_run(tmp_path / "artifacts", sealed, projects.run(sealed, folder.parent))
    assert not list(tmp_path.rglob("*.first-run.json"))
    write(folder / "config.json", (folder / "config.json").read_text() + " ")
    with pytest.raises(SealError, match=r"config\.json changed after c/s first ran"):
        projects.run(sealed, folder.parent)
