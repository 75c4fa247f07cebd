"""A plan's first anchor, kept beside its seal, and the seeds that are drawn from it."""

import base64
import hashlib
import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import JsonValue

from refute.base import project
from refute.base.errors import SigningError
from refute.base.records import Record, Sha256
from refute.plan.schema import Plan
from refute.transparency import merkle
from refute.transparency.checkpoints import Checkpoint, encode
from refute.transparency.log import Entry


def plan_anchor_path(root: Path, study: str) -> Path:
    return project.plan_path(root, study).with_suffix(".anchor.json")


class PlanAnchor(Record):
    """Leads from a plan's hash to a root of Rekor, with no other file."""

    format: Literal[1] = 1
    entry: Entry
    position: int
    # Of the entry, in the checkpoint.
    proof: list[Sha256]
    checkpoint: str
    bundle: JsonValue

    def rekor_root(self, plan_sha256: str) -> bytes:
        """Rekor's root just as it took this anchor. Only hashes are checked: signatures need `refute verify`.

        The root in the bundle would not do. Every later root covers the entry too, so one could be chosen.
        """
        if (self.entry.kind, self.entry.plan) != ("plan", plan_sha256):
            raise SigningError("it anchors another plan, or another version of this one")
        ours, proof = Checkpoint.parse(self.checkpoint), [*map(bytes.fromhex, self.proof)]
        if not merkle.root_at_leaf(merkle.leaf_hash(self.entry.leaf), self.position, ours.size, ours.root, proof):
            raise SigningError("its checkpoint does not include the plan")
        try:
            root = _root_at_entry(self.bundle, hashlib.sha256(ours.text.encode()).digest())
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            root = None
        if not root:
            raise SigningError("its bundle does not show that Rekor v2 took its checkpoint")
        return root


def _root_at_entry(bundle: Any, digest: bytes) -> bytes | None:
    (entry,) = bundle["verificationMaterial"]["tlogEntries"]
    body, proof = base64.b64decode(entry["canonicalizedBody"]), entry["inclusionProof"]
    if json.loads(body)["spec"]["hashedRekordV002"]["data"]["digest"] != encode(digest):
        return None
    rekor = Checkpoint.parse(proof["checkpoint"]["envelope"])
    hashes = [*map(base64.b64decode, proof["hashes"])]
    return merkle.root_at_leaf(merkle.leaf_hash(body), int(entry["logIndex"]), rekor.size, rekor.root, hashes)


def _stream(root: bytes, purpose: str) -> Iterator[int]:
    """Distinct numbers of 32 bits, which is all of a seed that the CPU's noise generator reads."""
    seen = set()
    for counter in count():
        number = int.from_bytes(hashlib.sha256(f"refute/1/{purpose}/{counter}/".encode() + root).digest()[:4])
        if number not in seen:
            seen.add(number)
            yield number


def with_drawn_seeds(plan: Plan, root: bytes) -> Plan:
    """The plan's own hash has no part in the draw, or each rewording anchored with it would be a new ticket."""
    seeds = [seed for seed, _ in zip(_stream(root, "noise"), plan.data.seeds, strict=False)]
    controls = {"seed": next(_stream(root, "controls")), "planted_seed": next(_stream(root, "planted"))}
    return plan.model_copy(
        update={
            "data": plan.data.model_copy(update={"seeds": seeds}),
            "controls": plan.controls.model_copy(update=controls),
        }
    )
