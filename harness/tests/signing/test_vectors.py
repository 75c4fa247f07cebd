"""Public test vectors: RFC 6962 proofs, and real entries of Sigstore's staging and production logs."""

import base64
import hashlib
import json
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from sigstore_models.bundle.v1 import Bundle
from sigstore_models.rekor.v1 import TransparencyLogEntry

from refute.base.errors import SigningError
from refute.signing import bundles, keys
from refute.signing.services import Services
from refute.transparency import merkle
from tests.support.projects import SHARED

VECTORS = SHARED / "sigstore"
PRODUCTION = VECTORS / "production"
pytestmark = pytest.mark.skipif(not VECTORS.is_dir(), reason="the Sigstore test vectors are absent")
REFUSALS = {
    "managed-key-wrong-key_fail": "not an ECDSA P-256 public key",
    "rekor2-checkpoint-missing-log-signature_fail": "checkpoint",
    "rekor2-checkpoint-missing-size_fail": "does not give an origin, a size",
    "rekor2-dsse-mismatch-sig_fail": "another digest, signature or key",
    "rekor2-no-inclusion-proof_fail": "inclusionProof",
    "rekor2-no-timestamp_fail": "one timestamp",
    "rekor2-timestamp-payload-mismatch_fail": "timestamp is not a trusted authority's",
}


def decoded(case, *names):
    return [*(base64.b64decode(case[name]) for name in names), [*map(base64.b64decode, case["proof"] or ())]]


def test_rfc_6962():
    vectors = json.loads((VECTORS / "rfc6962.json").read_text())
    leaves = [*map(bytes.fromhex, vectors["leaves_hex"])]
    assert [merkle.Tree(leaves[:size]).root.hex() for size in range(9)] == vectors["roots_hex_by_size"]
    assert (len(vectors["inclusion"]), len(vectors["consistency"])) == (64, 63)
    for case in vectors["inclusion"]:
        leaf, root, proof = decoded(case, "leafHash", "root")
        assert (merkle.root_at_leaf(leaf, case["leafIdx"], case["treeSize"], root, proof) is None) == case["wantErr"]
    for case in vectors["consistency"]:
        first, second, proof = decoded(case, "root1", "root2")
        assert merkle.is_consistent(case["size1"], first, case["size2"], second, proof) != case["wantErr"], case


def check_case(name, witnesses=None, edit=lambda text: text):
    folder, artifact = VECTORS / "conformance" / name, (VECTORS / "conformance/a.txt").read_bytes()
    text = edit((folder / "bundle.sigstore.json").read_text())
    if (folder / "key.pub").exists():
        key, trust = keys.read_public_key(folder / "key.pub"), bundles.Trust.read(PRODUCTION / "trusted_root.json")
        return bundles.check_bundle(json.loads(text), hashlib.sha256(artifact).digest(), key, trust)
    # These are signed with certificates, which refute never trusts, so here the signer is taken as given.
    bundle = bundles.parse(Bundle, text)
    if envelope := bundle.dsse_envelope:
        kind, signature = envelope.payload_type.encode(), envelope.signatures[0].sig
        artifact = b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(envelope.payload), envelope.payload)
    else:
        signature = bundle.message_signature.signature
    digest, der = hashlib.sha256(artifact).digest(), bundle.verification_material.certificate.raw_bytes
    assert keys.signs_digest(x509.load_der_x509_certificate(der).public_key(), signature, digest)
    verifier = {"x509Certificate": {"rawBytes": base64.b64encode(der).decode()}, "keyDetails": bundles.KEY_DETAILS}
    body = bundles.entry_body(digest, {"content": base64.b64encode(signature).decode(), "verifier": verifier})
    trust = bundles.Trust.read(folder / "trusted_root.json", witnesses)
    return bundles.check_material(bundle.verification_material, body, signature, trust)


@pytest.mark.parametrize("name", sorted(folder.name for folder in VECTORS.glob("conformance/*/")))
def test_conformance(name):
    if name.endswith("_fail"):
        with pytest.raises(SigningError, match=REFUSALS[name]):
            check_case(name)
    else:
        assert check_case(name).time.year in (2025, 2026)


def test_a_valid_but_wrong_key():
    bundle = json.loads((VECTORS / "conformance/managed-key-happy-path/bundle.sigstore.json").read_text())
    digest = hashlib.sha256((VECTORS / "conformance/a.txt").read_bytes()).digest()
    other, trust = ec.generate_private_key(ec.SECP256R1()), bundles.Trust.read(PRODUCTION / "trusted_root.json")
    with pytest.raises(SigningError, match="not this key's"):
        bundles.check_bundle(bundle, digest, other.public_key(), trust)


def test_only_valid_cosignatures_under_given_keys_count():
    name, witnesses = "rekor2-dsse-happy-path", VECTORS / "witness-vkeys.txt"
    assert (len(check_case(name, witnesses).witnesses), check_case(name).witnesses) == (3, [])
    assert check_case("rekor2-checkpoint-cosigned", witnesses).witnesses == []
    with pytest.raises(SigningError, match=r"cosignature of witness\.stagemole\.eu"):
        check_case(name, witnesses, lambda text: text.replace("Z/euoAAAAABqBM+2", "Z/euoAAAAABqBM+3"))


def test_a_production_entry_under_a_key_like_ours():
    entry = bundles.read_model(TransparencyLogEntry, PRODUCTION / "entry-412114.json")
    spec = json.loads(entry.canonicalized_body)["spec"]["hashedRekordV002"]
    digest, signature = base64.b64decode(spec["data"]["digest"]), base64.b64decode(spec["signature"]["content"])
    key = serialization.load_der_public_key(base64.b64decode(spec["signature"]["verifier"]["publicKey"]["rawBytes"]))
    body, trust = (
        bundles.entry_body(digest, bundles.signature_fields(signature, key)),
        bundles.Trust.read(PRODUCTION / "trusted_root.json"),
    )
    time = datetime(2026, 1, 1, tzinfo=UTC)
    assert keys.signs_digest(key, signature, digest)
    logged = bundles.check_entry(entry, body, time, trust)
    assert (logged.index, logged.root) == (412114, entry.inclusion_proof.root_hash)
    with pytest.raises(SigningError, match="inclusion proof"):
        bundles.check_entry(entry.model_copy(update={"log_index": 412113}), body, time, trust)
    with pytest.raises(SigningError, match="no key for this log at that time"):
        bundles.check_entry(entry, body, time.replace(year=2025), trust)


def test_the_production_files_are_read_without_a_request():
    root = bundles.Trust.read(PRODUCTION / "trusted_root.json").root
    services = Services.read(PRODUCTION / "signing_config_rekor_v2.v0.2.json", root)
    assert services.rekor == root.tlogs[1].base_url
