"""Anchor the log in Rekor, and give each plan its first anchor."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import JsonValue
from sigstore_models.rekor.v1 import TransparencyLogEntry

from refute.base import project
from refute.base.errors import SealError, SigningError
from refute.base.files import json_digest, write_atomically
from refute.base.records import Record
from refute.plan.anchor import PlanAnchor, plan_anchor_path
from refute.plan.sealing import Seal
from refute.signing import bundles, keys
from refute.signing.keeper import Keeper, sealed_studies
from refute.signing.services import NotWritten, Services
from refute.transparency.checkpoints import Checkpoint, encode
from refute.transparency.log import Entry, Log, anchor_paths, read_anchor

AGAIN = "Its entry may be public. `refute anchor --again` makes a new one, and the log records both attempts."


class Submission(Record):
    """Saved before Rekor is asked and again with its reply, which cannot be asked for twice."""

    format: Literal[1] = 1
    checkpoint: str
    # In base64.
    signature: str
    timestamp: str
    reply: str | None = None


def _digest(checkpoint: str) -> bytes:
    return hashlib.sha256(checkpoint.encode()).digest()


@dataclass(frozen=True)
class Proposal:
    log: Log
    signature: bytes


@dataclass(frozen=True)
class Anchoring:
    keeper: Keeper
    services: Services

    @property
    def log(self) -> Log:
        if not self.keeper.log:
            raise SigningError("there is nothing to anchor. Seal a plan with `refute seal` first.")
        return self.keeper.log

    @property
    def has_news(self) -> bool:
        covered = max((anchor.size for anchor in self.log.anchors), default=0)
        return any(entry.plan for entry in self.log.entries[covered:])

    def resume(self, *, again: bool) -> bundles.Logged | None:
        """Finish the last submission from its saved reply. One that has none is passed over only on request."""
        size = max(self.log.positions("submission"), default=-1) + 1
        if not self._pending(size).exists() or self.log.first_anchor(size - 1):
            return None
        try:
            return self._finish(Submission.read(self._pending(size), SigningError))
        except SigningError as error:
            if again:
                return None
            raise SigningError(f"the last submission is unfinished: {error}. {AGAIN}") from None

    def propose(self) -> Proposal:
        log = self.keeper.extended([Entry(kind="submission")])
        return Proposal(log, self.keeper.signer.sign(log.checkpoint.encode()))

    def disclosure(self, proposal: Proposal) -> list[str]:
        return [
            f"{self.services.rekor} will publish these three values, for good:",
            f"  digest      {_digest(proposal.log.checkpoint).hex()}",
            f"  signature   {encode(proposal.signature)}",
            f"  public key  {encode(keys.der(self.keeper.signer.public))}",
            f"The digest is the SHA-256 of your log's checkpoint, at {proposal.log.head.size} entries.",
            "The key links this entry to every other that it signs. No plan, score, name or image is sent.",
            f"{self.services.timestamps} gets the signature's SHA-256. Both see your IP address.",
        ]

    def submit(self, proposal: Proposal) -> bundles.Logged:
        checkpoint, pending = proposal.log.checkpoint, self._pending(proposal.log.head.size)
        timestamp = encode(self.services.timestamp(proposal.signature))
        sent = Submission(checkpoint=checkpoint, signature=encode(proposal.signature), timestamp=timestamp)
        self.keeper.save(proposal.log)
        write_atomically(pending, sent.to_bytes())
        try:
            reply = self.services.submit(_digest(checkpoint), proposal.signature, self.keeper.signer.public)
            answered = sent.model_copy(update={"reply": reply})
            write_atomically(pending, answered.to_bytes())
            return self._finish(answered)
        except NotWritten:
            pending.unlink()
            raise
        except SigningError as error:
            raise SigningError(f"{error}. The submission is kept in {pending}. {AGAIN}") from None

    def place_plan_anchors(self) -> list[str]:
        """A plan only ever gets its first anchor, so deleting that file draws no new seeds."""
        placed, log = [], self.log
        for study in sealed_studies(self.keeper.root):
            path = plan_anchor_path(self.keeper.root, study)
            try:
                plan = Seal.read(project.seal_path(self.keeper.root, study), SealError).sha256
            except SealError:
                # Signing has reported it.
                continue
            positions = log.positions("plan", plan)
            if path.exists() or not positions or not (anchor := log.first_anchor(positions[0])):
                continue
            checkpoint, bundle = read_anchor(self.keeper.folder, log, anchor)
            record = PlanAnchor(
                entry=log.entries[positions[0]],
                position=positions[0],
                proof=[node.hex() for node in log.tree.inclusion_proof(positions[0], checkpoint.size)],
                checkpoint=checkpoint.text,
                bundle=bundle,
            )
            write_atomically(path, record.to_bytes())
            placed.append(study)
        return placed

    def _pending(self, size: int) -> Path:
        return self.keeper.folder / "anchors" / f"{size}.pending.json"

    def _finish(self, submission: Submission) -> bundles.Logged:
        if submission.reply is None:
            raise SigningError("no entry came back from Rekor")
        checkpoint, key = Checkpoint.parse(submission.checkpoint), self.keeper.signer.public
        if not self.log.extends(checkpoint):
            raise SigningError("its checkpoint is of another log")
        digest = _digest(checkpoint.text)
        bundle: JsonValue = {
            "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "verificationMaterial": {
                "publicKey": {"hint": encode(keys.fingerprint(key))},
                "tlogEntries": [bundles.parse(TransparencyLogEntry, submission.reply).to_dict()],
                "timestampVerificationData": {"rfc3161Timestamps": [{"signedTimestamp": submission.timestamp}]},
            },
            "messageSignature": {
                "messageDigest": {"algorithm": "SHA2_256", "digest": encode(digest)},
                "signature": submission.signature,
            },
        }
        logged = bundles.check_bundle(bundle, digest, key, bundles.Trust(self.services.root))
        checkpoint_path, bundle_path = anchor_paths(self.keeper.folder, checkpoint.size)
        write_atomically(checkpoint_path, checkpoint.text.encode())
        write_atomically(bundle_path, f"{json.dumps(bundle, indent=1)}\n".encode())
        entry = Entry(kind="anchor", sha256=json_digest(bundle), size=checkpoint.size)
        self.keeper.save(self.keeper.extended([entry]))
        self._pending(checkpoint.size).unlink()
        return logged
