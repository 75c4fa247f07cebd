"""Sign the project's log, and anchor it in Sigstore's Rekor."""

from importlib.util import find_spec

from refute.base.errors import SigningError

EXTRA_MODULES = ("cryptography", "httpx2", "platformdirs", "rfc3161_client", "sigstore_models")


def require_extra() -> None:
    if not all(map(find_spec, EXTRA_MODULES)):
        raise SigningError("signatures and anchors need an extra. In a clone of refute: pip install '.[sign]'")
