"""The few things that refute asks of the Hugging Face hub. Its client is imported only when one is asked."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from refute.base.errors import ModelError

GIT_HASH_LENGTH = 40


@contextmanager
def _asking(repo: str) -> Iterator[None]:
    try:
        yield
    except Exception as cause:
        detail = str(cause).partition("\n")[0]
        raise ModelError(
            f"cannot get {repo} from the hub ({type(cause).__name__}: {detail}). Check the network and your "
            f"access, or put its files in DIR/{repo.partition('/')[2]}/ and pass --refute-models DIR."
        ) from cause


def list_files(repo: str, revision: str) -> tuple[str, list[str]]:
    """The whole commit that `revision` abbreviates, and its files."""
    from huggingface_hub import list_repo_commits, model_info

    with _asking(repo):
        # The hub promises to know a commit only by its whole hash, so an abbreviation is looked up.
        info = model_info(repo, revision=revision if len(revision) == GIT_HASH_LENGTH else None)
        if not str(info.sha).startswith(revision):
            matches = [commit.commit_id for commit in list_repo_commits(repo) if commit.commit_id.startswith(revision)]
            info = model_info(repo, revision=matches[0]) if len(matches) == 1 else info
    if not info.sha or not info.sha.startswith(revision):
        raise ModelError(f"{repo}: the hub answered with commit {info.sha}, but the plan pins {revision}")
    return info.sha, [file.rfilename for file in info.siblings or []]


def latest_commit(repo: str) -> str:
    from huggingface_hub import model_info

    with _asking(repo):
        return str(model_info(repo).sha)


def describe(repo: str, commit: str, name: str) -> tuple[int, str]:
    """A file's size and the hash that the hub publishes: a sha256 for a large file, else git's blob id."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with _asking(repo):
        metadata = get_hf_file_metadata(hf_hub_url(repo, name, revision=commit))
    return metadata.size or 0, metadata.etag or ""


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def snapshot_folder(repo: str, commit: str) -> Path:
    return cache_folder() / f"models--{repo.replace('/', '--')}" / "snapshots" / commit


def linked_hash(path: Path) -> str | None:
    """The cache keeps a file under the hash that the hub published, and links to it wherever the system allows."""
    name = path.readlink().name if path.is_symlink() else ""
    return name if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", name) else None


def download(repo: str, commit: str, name: str) -> None:
    """Put a file in `snapshot_folder`."""
    from huggingface_hub import hf_hub_download

    if ".." in PurePosixPath(name).parts:
        raise ModelError(f"{repo} lists a file outside itself: {name}")
    with _asking(repo):
        hf_hub_download(repo, name, revision=commit)
