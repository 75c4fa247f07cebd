"""Check a Sigstore bundle from files alone: the signature, Rekor's entry and checkpoint, and the timestamp."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import rfc3161_client
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from pydantic import BaseModel, JsonValue, ValidationError
from sigstore_models.bundle.v1 import Bundle, VerificationMaterial
from sigstore_models.common.v1 import TimeRange
from sigstore_models.rekor.v1 import TransparencyLogEntry
from sigstore_models.trustroot.v1 import TransparencyLogInstance, TrustedRoot

from refute.base import limits
from refute.base.errors import SigningError
from refute.base.files import decode, read_bytes
from refute.signing import keys
from refute.transparency import merkle
from refute.transparency.checkpoints import Checkpoint, encode
from refute.transparency.log import canonical_json, naming

KEY_DETAILS = "PKIX_ECDSA_P256_SHA_256"


def parse[Model: BaseModel](model: type[Model], text: str | bytes) -> Model:
    try:
        return model.model_validate_json(text)
    except ValidationError as cause:
        problem = cause.errors()[0]
        field = ".".join(map(str, problem["loc"])) or "JSON"
        raise SigningError(f"this is not a Sigstore {model.__name__}: {field}: {problem['msg']}") from None


def read_model[Model: BaseModel](model: type[Model], path: Path) -> Model:
    text = decode(read_bytes(path, limits.PLAN_BYTES, SigningError), path, SigningError)
    with naming(path):
        return parse(model, text)


@dataclass(frozen=True)
class Trust:
    """What a verifier believes before looking at any evidence."""

    root: TrustedRoot
    witnesses: Sequence[keys.Witness] = ()

    @classmethod
    def read(cls, root: Path, witnesses: Path | None = None) -> "Trust":
        return cls(read_model(TrustedRoot, root), keys.read_witnesses(witnesses) if witnesses else ())


@dataclass(frozen=True)
class Logged:
    """What a bundle shows."""

    log: str
    index: int
    # Of the log, when this entry was its last.
    root: bytes
    # The signature existed by then.
    time: datetime
    witnesses: list[str]

    def __str__(self) -> str:
        cosigned = f", cosigned by {', '.join(self.witnesses)}" if self.witnesses else ""
        return f"{self.time:%Y-%m-%d %H:%M:%S} UTC (entry {self.index} of {self.log}{cosigned})"


def is_within(period: TimeRange | None, moment: datetime) -> bool:
    return period is not None and period.start <= moment <= (period.end or moment)


def signature_fields(signature: bytes, key: keys.PublicKey) -> dict[str, JsonValue]:
    """As Rekor v2 takes a signature, and as it logs one."""
    verifier: JsonValue = {"publicKey": {"rawBytes": encode(keys.der(key))}, "keyDetails": KEY_DETAILS}
    return {"content": encode(signature), "verifier": verifier}


def entry_body(digest: bytes, signature: JsonValue) -> bytes:
    spec = {"data": {"algorithm": "SHA2_256", "digest": encode(digest)}, "signature": signature}
    return canonical_json({"apiVersion": "0.0.2", "kind": "hashedrekord", "spec": {"hashedRekordV002": spec}})


def _is_v1(entry: TransparencyLogEntry) -> bool:
    return entry.kind_version.version == "0.0.1"


def _v1_entry_body(digest: bytes, signature: bytes, key: keys.PublicKey) -> bytes:
    pem = key.public_bytes(keys.PEM, keys.SPKI)
    spec = {
        "data": {"hash": {"algorithm": "sha256", "value": digest.hex()}},
        "signature": {"content": encode(signature), "publicKey": {"content": encode(pem)}},
    }
    return canonical_json({"apiVersion": "0.0.1", "kind": "hashedrekord", "spec": spec})


def check_bundle(fields: JsonValue, digest: bytes, key: keys.PublicKey, trust: Trust) -> Logged:
    """The bundle's own copies of the digest and the key are not read."""
    bundle = parse(Bundle, canonical_json(fields))
    material, signed = bundle.verification_material, bundle.message_signature
    if not signed or not keys.signs_digest(key, signed.signature, digest):
        raise SigningError("the bundle's signature is not this key's, over this checkpoint")
    if any(map(_is_v1, material.tlog_entries)):
        body = _v1_entry_body(digest, signed.signature, key)
    else:
        body = entry_body(digest, signature_fields(signed.signature, key))
    return check_material(material, body, signed.signature, trust)


def check_material(material: VerificationMaterial, body: bytes, signature: bytes, trust: Trust) -> Logged:
    stamps = material.timestamp_verification_data
    if len(material.tlog_entries) != 1 or not stamps or len(stamps.rfc3161_timestamps) != 1:
        raise SigningError("the bundle must hold one log entry and one timestamp")
    time = check_timestamp(stamps.rfc3161_timestamps[0].signed_timestamp, signature, trust.root)
    return check_entry(material.tlog_entries[0], body, time, trust)


def check_entry(entry: TransparencyLogEntry, body: bytes, time: datetime, trust: Trust) -> Logged:
    if entry.canonicalized_body != body:
        raise SigningError("Rekor's entry is of another digest, signature or key")
    log = next((log for log in trust.root.tlogs if log.log_id == entry.log_id), None)
    if not log or not is_within(log.public_key.valid_for, time):
        raise SigningError("the trusted root has no key for this log at that time. Is it up to date?")
    proof, name = entry.inclusion_proof, urlsplit(log.base_url).hostname or ""
    checkpoint = Checkpoint.parse(proof.checkpoint.envelope if proof.checkpoint else "")
    origin, index = checkpoint.origin, entry.log_index
    if _is_v1(entry):
        # Rekor v1 puts its shard's number after its name, and counts the outer index over all shards.
        origin, index = origin.partition(" - ")[0], proof.log_index
    if origin != name or not keys.is_signed(checkpoint, name, _log_key(log)):
        raise SigningError(f"Rekor's checkpoint is not signed by {name}")
    root = merkle.root_at_leaf(merkle.leaf_hash(body), index, checkpoint.size, checkpoint.root, proof.hashes)
    if not root:
        raise SigningError("the inclusion proof does not lead to Rekor's checkpoint")
    return Logged(name, index, root, time, [one.name for one in trust.witnesses if one.cosigned(checkpoint)])


def _log_key(log: TransparencyLogInstance) -> keys.PublicKey | ed25519.Ed25519PublicKey:
    with suppress(ValueError):
        key = serialization.load_der_public_key(log.public_key.raw_bytes or b"")
        if isinstance(key, keys.PublicKey | ed25519.Ed25519PublicKey):
            return key
    raise SigningError(f"the trusted root's key for {log.base_url} is neither ECDSA nor Ed25519")


def check_timestamp(token: bytes, signature: bytes, root: TrustedRoot, nonce: int | None = None) -> datetime:
    for authority in root.timestamp_authorities:
        with suppress(ValueError, rfc3161_client.VerificationError):
            chain = [x509.load_der_x509_certificate(c.raw_bytes) for c in authority.cert_chain.certificates]
            verifier = rfc3161_client.VerifierBuilder(
                tsa_certificate=chain[0], intermediates=chain[1:-1], roots=chain[-1:], nonce=nonce
            ).build()
            response = rfc3161_client.decode_timestamp_response(token)
            verifier.verify_message(response, signature)
            if is_within(authority.valid_for, time := response.tst_info.gen_time.astimezone(UTC)):
                return time
    raise SigningError("the timestamp is not a trusted authority's, over this signature")
