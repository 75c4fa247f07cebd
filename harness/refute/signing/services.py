"""The two requests that an anchor takes. Each is sent once: nothing here retries or follows a redirect."""

from dataclasses import dataclass
from pathlib import Path

import httpx2
import rfc3161_client
from sigstore_models.trustroot.v1 import Service, SigningConfig, TrustedRoot

from refute.base.errors import SigningError
from refute.base.files import now
from refute.signing import bundles, keys
from refute.transparency.checkpoints import encode

# Rekor answers only once a checkpoint covers the entry.
TIMEOUT_SECONDS = 60.0
NOT_WRITTEN = {
    400: "it refused the request or its signature",
    405: "this shard is frozen. Get the current signing config and trusted root",
    503: "it is overloaded. Try again later",
}
MAYBE_WRITTEN = {
    409: "it holds this very entry already, and gives no proof of it",
    499: "the request was cancelled",
    500: "it failed while adding the entry",
}


class NotWritten(SigningError):
    """Rekor certainly did not take the entry."""


def _current(services: list[Service], version: int) -> str | None:
    valid = [s for s in services if s.major_api_version == version and bundles.is_within(s.valid_for, now())]
    return valid[0].url if valid else None


@dataclass(frozen=True)
class Services:
    rekor: str
    timestamps: str
    root: TrustedRoot

    @classmethod
    def read(cls, config_path: Path, root: TrustedRoot) -> "Services":
        config = bundles.read_model(SigningConfig, config_path)
        rekor, timestamps = _current(config.rekor_tlog_urls, 2), _current(config.tsa_urls, 1)
        if not rekor or not timestamps:
            raise SigningError(
                f"{config_path} lists no current {'timestamp authority' if rekor else 'Rekor v2 log'}. "
                "Use Sigstore's signing_config_rekor_v2.v0.2.json: its default config lists only Rekor v1."
            )
        if not any(
            log.base_url.rstrip("/") == rekor.rstrip("/") and bundles.is_within(log.public_key.valid_for, now())
            for log in root.tlogs
        ):
            raise SigningError(f"the trusted root has no current key for {rekor}. Get both files afresh.")
        return cls(rekor.rstrip("/"), timestamps, root)

    def timestamp(self, signature: bytes) -> bytes:
        request = rfc3161_client.TimestampRequestBuilder(signature, rfc3161_client.HashAlgorithm.SHA256).build()
        try:
            reply = httpx2.post(
                self.timestamps,
                content=request.as_bytes(),
                headers={"Content-Type": "application/timestamp-query"},
                timeout=TIMEOUT_SECONDS,
            )
            if not reply.is_success:
                raise SigningError(f"it answered {reply.status_code}")
            bundles.check_timestamp(reply.content, signature, self.root, request.nonce)
        except (httpx2.HTTPError, SigningError) as cause:
            raise SigningError(f"{self.timestamps} gave no timestamp: {cause}. Nothing was published.") from None
        return reply.content

    def submit(self, digest: bytes, signature: bytes, key: keys.PublicKey) -> str:
        """Rekor's reply, unread. After any error but `NotWritten`, the entry may be public."""
        request = {"digest": encode(digest), "signature": bundles.signature_fields(signature, key)}
        try:
            reply = httpx2.post(
                f"{self.rekor}/api/v2/log/entries",
                json={"hashedRekordRequestV002": request},
                timeout=TIMEOUT_SECONDS,
            )
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as cause:
            raise NotWritten(f"{self.rekor} cannot be reached: {cause}. Nothing was published.") from None
        except httpx2.HTTPError as cause:
            raise SigningError(f"{self.rekor} did not answer ({type(cause).__name__})") from None
        if (status := reply.status_code) == 201:
            return reply.text
        answer = f"{self.rekor} answered {status} {reply.text.strip()[:200]!r}"
        if status in NOT_WRITTEN:
            raise NotWritten(f"{answer}: {NOT_WRITTEN[status]}. Nothing was published.")
        index = f" (index {reply.headers['x-log-index']!r})" if "x-log-index" in reply.headers else ""
        raise SigningError(f"{answer}: {MAYBE_WRITTEN.get(status, 'that reply is not documented')}{index}")
