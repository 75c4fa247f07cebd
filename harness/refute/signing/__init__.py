"""The project's signed log, and its anchors in Sigstore's Rekor.

`merkle`, `checkpoints`, `log` and `plan_anchor` only hash, so that a plan opens without the `sign` extra.
"""

from importlib.util import find_spec

from refute.errors import RefuteError

EXTRA_MODULES = ("cryptography", "httpx2", "platformdirs", "rfc3161_client", "sigstore_models")


class SigningError(RefuteError):
    """A key, a log, a signature or an anchor is missing or is not what it should be."""


def require_extra() -> None:
    if not all(map(find_spec, EXTRA_MODULES)):
        raise SigningError("signatures and anchors need an extra. In a clone of refute: pip install '.[sign]'")
