"""The few things that refute asks of the Hugging Face hub. Its client is imported only when one is asked."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from refute.base.errors import ModelError
from refute.base.progress import progress_bar

GIT_HASH_LENGTH = 40
TOO_MANY_REQUESTS = 429
SECONDS_TO_ANSWER = 30


def _ask[Answer](repo: str, question: Callable[[], Answer]) -> Answer:
    try:
        return _within_rate_limit(question)
    except Exception as cause:
        detail = str(cause).partition("\n")[0]
        raise ModelError(
            f"cannot get {repo} from the hub ({type(cause).__name__}: {detail}). Check the network and your access. "
            "For a machine with no network, run `refute fetch CLAIM` on one that shares its HF_HOME, "
            f"or put the files in DIR/{repo.partition('/')[2]}/ and pass --refute-models DIR."
        ) from cause


def _within_rate_limit[Answer](question: Callable[[], Answer]) -> Answer:
    """The client waits out a 429 in a download, but not in a question about a model or a file."""
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils import http_backoff  # type: ignore[attr-defined]

    try:
        return question()
    except HfHubHTTPError as refusal:
        if refusal.response.status_code != TOO_MANY_REQUESTS:
            raise
        request = refusal.response.request
        http_backoff("HEAD" if request.method == "HEAD" else "GET", str(request.url), headers=request.headers)
        return question()


def _model_info(repo: str, revision: str | None) -> Any:
    from huggingface_hub import model_info

    # By default it would wait for ever behind a firewall that drops packets.
    return _ask(repo, lambda: model_info(repo, revision=revision, timeout=SECONDS_TO_ANSWER))


def list_files(repo: str, revision: str) -> tuple[str, list[str]]:
    """The whole commit that `revision` abbreviates, and its files."""
    from huggingface_hub import list_repo_commits

    # The hub promises to know a commit only by its whole hash, so an abbreviation is looked up.
    info = _model_info(repo, revision if len(revision) == GIT_HASH_LENGTH else None)
    if not str(info.sha).startswith(revision):
        history = [commit.commit_id for commit in _ask(repo, lambda: list_repo_commits(repo))]
        if commit := _only_match(repo, revision, history):
            info = _model_info(repo, commit)
    if not info.sha or not info.sha.startswith(revision):
        raise ModelError(f"{repo}: the hub answered with commit {info.sha}, but the plan pins {revision}")
    return info.sha, [file.rfilename for file in info.siblings or []]


def _only_match(repo: str, revision: str, commits: list[str]) -> str | None:
    matches = sorted(commit for commit in commits if commit.startswith(revision))
    if len(matches) > 1:
        raise ModelError(
            f"{repo}: revision {revision} is ambiguous, as it starts both {matches[0]} and {matches[1]}. "
            "Give the whole commit in the plan, or in an amendment if it is sealed."
        )
    return matches[0] if matches else None


def latest_commit(repo: str) -> str:
    return str(_model_info(repo, None).sha)


def describe(repo: str, commit: str, name: str) -> tuple[int, str]:
    """A file's size and the hash that the hub publishes: a sha256 for a large file, else git's blob id."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    metadata = _ask(repo, lambda: get_hf_file_metadata(hf_hub_url(repo, name, revision=commit)))
    return metadata.size or 0, metadata.etag or ""


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def _snapshots(repo: str) -> Path:
    return cache_folder() / f"models--{repo.replace('/', '--')}" / "snapshots"


def snapshot_folder(repo: str, commit: str) -> Path:
    return _snapshots(repo) / commit


def cached_commit(repo: str, revision: str) -> str | None:
    """The whole commit that `revision` abbreviates, if the cache has any of its files."""
    commits = [folder.name for folder in _snapshots(repo).glob("[0-9a-f]" * GIT_HASH_LENGTH)]
    return _only_match(repo, revision, commits)


def cached_listing(repo: str, commit: str) -> dict[str, str]:
    """Git's blob id for each file of the commit, downloaded or not. Empty unless the cache has the list."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        return {file.path: file.blob_id for file in get_cached_repo_tree(repo, revision=commit)}
    except CachedRepoTreeNotFoundError:
        return {}


def keep_listing(repo: str, commit: str, downloaded: str) -> None:
    """The client caches a commit's list of files only when asked for a snapshot. This one has nothing left to get."""
    from huggingface_hub import snapshot_download

    silent: Any = partial(progress_bar, disable=True)
    _ask(repo, lambda: snapshot_download(repo, revision=commit, allow_patterns=downloaded, tqdm_class=silent))


def linked_hash(path: Path) -> str | None:
    """The cache keeps a file under the hash that the hub published, and links to it wherever the system allows."""
    name = path.readlink().name if path.is_symlink() else ""
    return name if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", name) else None


def _download_bar(label: str, **options: Any) -> Any:
    return progress_bar(**options | {"desc": label})


def download(repo: str, commit: str, name: str, *, again: bool = False) -> None:
    """Put a file in `snapshot_folder`. Only on the main thread does Ctrl-C stop it."""
    from huggingface_hub import hf_hub_download

    if ".." in PurePosixPath(name).parts:
        raise ModelError(f"{repo} lists a file outside itself: {name}")
    # The client's own bar shows nothing in a log, and is turned off with those of transformers.
    bar: Any = partial(_download_bar, f"{repo.partition('/')[2]}/{name}")
    _ask(repo, lambda: hf_hub_download(repo, name, revision=commit, force_download=again, tqdm_class=bar))
