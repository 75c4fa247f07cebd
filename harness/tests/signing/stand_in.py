"""Rekor v2 and a timestamp authority on the loopback interface, written without any of refute's code."""

import base64
import hashlib
import json
import os
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils
from cryptography.hazmat.primitives.serialization import Encoding

SINCE = {"start": "2020-01-01T00:00:00Z"}
TSA_CONFIG = """[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = tsa.crt
signer_key = tsa.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
ess_cert_id_alg = sha256
"""


def b64(data):
    return base64.b64encode(data).decode()


def sha256(data):
    return hashlib.sha256(data).digest()


def split(leaves):
    half = 1
    while 2 * half < len(leaves):
        half *= 2
    return leaves[:half], leaves[half:]


def root_of(leaves):
    return sha256(b"\0" + leaves[0] if len(leaves) == 1 else b"\1" + b"".join(map(root_of, split(leaves))))


def path_of(index, leaves):
    if len(leaves) == 1:
        return []
    left, right = split(leaves)
    if index < len(left):
        return [*path_of(index, left), root_of(right)]
    return [*path_of(index - len(left), right), root_of(left)]


def certificate(name, key, issuer_key, *extensions):
    def named(text):
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(
        named("root"), named(name), key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=True)
    return builder.sign(issuer_key, hashes.SHA256())


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        stand_in, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        stand_in.requests.append((self.path, body))
        answer = {
            ("/timestamp", "application/timestamp-query"): stand_in.timestamp,
            ("/api/v2/log/entries", "application/json"): stand_in.add,
        }[self.path, self.headers["Content-Type"]]
        status, reply = stand_in.replies.get(self.path, lambda *usual: usual)(*answer(body))
        if status:
            self.send_response(status)
            self.send_header("x-log-index", str(len(stand_in.leaves) - 1))
            self.send_header("Location", self.path)
            self.end_headers()
            self.wfile.write(reply)

    def do_CONNECT(self):
        """As a proxy, it notes the attempt and lets nothing through."""
        self.server.requests.append((self.path, b""))
        self.send_error(403)

    def log_message(self, *_):
        pass


class StandIn(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.name = folder, "127.0.0.1"
        self.url = f"http://{self.name}:{self.server_port}"
        self.leaves = [os.urandom(8) for _ in range(5)]
        # `replies` holds, by path, a function from the usual status and body to the ones that are sent.
        self.requests, self.replies = [], {}
        self.key, self.witness = ed25519.Ed25519PrivateKey.generate(), ed25519.Ed25519PrivateKey.generate()
        self.log_id = sha256(f"{self.name}\n\1".encode() + self.key.public_key().public_bytes_raw())
        witness = b"\4" + self.witness.public_key().public_bytes_raw()
        self.witness_id = sha256(b"witness.test\n" + witness)[:4]
        self.root, self.config, self.witnesses = folder / "root.json", folder / "config.json", folder / "witnesses.txt"
        self.witnesses.write_text(f"witness.test+{self.witness_id.hex()}+{b64(witness)}\n")
        self._write_trust(self._make_authority())
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def submissions(self):
        return [json.loads(body) for path, body in self.requests if path.startswith("/api")]

    def _make_authority(self):
        root_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        root = certificate("root", root_key, root_key, x509.BasicConstraints(True, None))
        leaf = certificate("tsa", key, root_key, x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.TIME_STAMPING]))
        pem = key.private_bytes(Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (self.folder / "tsa.key").write_bytes(pem)
        (self.folder / "tsa.crt").write_bytes(leaf.public_bytes(Encoding.PEM))
        (self.folder / "tsa.cnf").write_text(TSA_CONFIG)
        return [{"rawBytes": b64(one.public_bytes(Encoding.DER))} for one in (leaf, root)]

    def _write_trust(self, chain):
        der = self.key.public_key().public_bytes(Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        log = {
            "baseUrl": self.url,
            "hashAlgorithm": "SHA2_256",
            "publicKey": {"rawBytes": b64(der), "keyDetails": "PKIX_ED25519", "validFor": SINCE},
            "logId": {"keyId": b64(self.log_id)},
        }
        subject = {"organization": "test", "commonName": "root"}
        root = {
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "tlogs": [log],
            "certificateAuthorities": [],
            "ctlogs": [],
            "timestampAuthorities": [{"subject": subject, "certChain": {"certificates": chain}, "validFor": SINCE}],
        }
        service = {"validFor": SINCE, "operator": "test"}
        config = {
            "mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json",
            "rekorTlogUrls": [service | {"url": self.url, "majorApiVersion": 2}],
            "tsaUrls": [service | {"url": f"{self.url}/timestamp", "majorApiVersion": 1}],
        }
        self.root.write_text(json.dumps(root))
        self.config.write_text(json.dumps(config))

    def timestamp(self, query):
        (self.folder / "query").write_bytes(query)
        command = ["openssl", "ts", "-reply", "-config", "tsa.cnf", "-queryfile", "query"]
        return 200, subprocess.run(command, cwd=self.folder, capture_output=True, check=True).stdout

    def add(self, text):
        match json.loads(text):
            case {"hashedRekordRequestV002": {"digest": digest, "signature": signature, **more}} if not more:
                key = serialization.load_der_public_key(
                    base64.b64decode(signature["verifier"]["publicKey"]["rawBytes"])
                )
                key.verify(
                    *map(base64.b64decode, (signature["content"], digest)), ec.ECDSA(utils.Prehashed(hashes.SHA256()))
                )
            case _:
                return 400, b"invalid request"
        spec = {"hashedRekordV002": {"data": {"algorithm": "SHA2_256", "digest": digest}, "signature": signature}}
        body = {"apiVersion": "0.0.2", "kind": "hashedrekord", "spec": spec}
        index = len(self.leaves)
        # Someone else's entry shares the batch.
        self.leaves += [json.dumps(body, sort_keys=True, separators=(",", ":")).encode(), os.urandom(8)]
        return 201, json.dumps(self.entry(index)).encode()

    def entry(self, index):
        """With a proof against the log as it is now."""
        root, size = b64(root_of(self.leaves)), len(self.leaves)
        text = f"{self.name}\n{size}\n{root}\n"
        cosignature = (1234).to_bytes(8) + self.witness.sign(f"cosignature/v1\ntime 1234\n{text}".encode())
        lines = {
            self.name: self.log_id[:4] + self.key.sign(text.encode()),
            "witness.test": self.witness_id + cosignature,
        }
        return {
            "logIndex": str(index),
            "logId": {"keyId": b64(self.log_id)},
            "kindVersion": {"kind": "hashedrekord", "version": "0.0.2"},
            "integratedTime": "0",
            "inclusionPromise": None,
            "inclusionProof": {
                "logIndex": str(index),
                "rootHash": root,
                "treeSize": str(size),
                "hashes": [*map(b64, path_of(index, self.leaves))],
                "checkpoint": {"envelope": f"{text}\n" + "".join(f"— {n} {b64(s)}\n" for n, s in lines.items())},
            },
            "canonicalizedBody": b64(self.leaves[index]),
        }
