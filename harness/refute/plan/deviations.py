"""Departures from a sealed plan that change none of its settings. Each pins the plan and the one before."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime

from refute.base import project
from refute.base.errors import SealError
from refute.base.files import json_digest, now, write_atomically
from refute.base.records import Record, Sha256


class Deviation(Record):
    format: Literal[1] = 1
    study: str
    what: str
    seen: str
    # What a program needs to know of it, such as which rater replaces which.
    details: dict[str, str]
    recorded_at: AwareDatetime
    # The hash of the deviation before, or of the plan for the first.
    parent: Sha256
    sha256: str

    def digest(self) -> str:
        return json_digest(self.model_dump(mode="json", exclude={"sha256"}))


def _path(root: Path, study: str, number: int | str) -> Path:
    return project.plan_path(root, study).with_suffix(f".deviation-{number}.json")


def read_deviations(root: Path, study: str, plan_sha256: str) -> dict[Path, Deviation]:
    pattern = _path(root, study, "*")
    deviations = {}
    parent = plan_sha256
    for number in range(1, len(list(pattern.parent.glob(pattern.name))) + 1):
        path = _path(root, study, number)
        deviation = deviations[path] = Deviation.read(path, SealError)
        if (deviation.parent, deviation.sha256) != (parent, deviation.digest()):
            raise SealError(f"{path} changed after it was recorded. Restore it, and record a further one.")
        parent = deviation.sha256
    return deviations


def record_deviation(
    root: Path, study: str, plan_sha256: str, what: str, seen: str, details: Mapping[str, str] | None = None
) -> Deviation:
    if not what.strip() or not seen.strip():
        raise SealError("a deviation says what changed (--deviation) and what had been seen by then (--seen)")
    earlier = list(read_deviations(root, study, plan_sha256).values())
    parent = earlier[-1].sha256 if earlier else plan_sha256
    unhashed = Deviation(
        study=study, what=what, seen=seen, details=dict(details or {}), recorded_at=now(), parent=parent, sha256=""
    )
    deviation = unhashed.model_copy(update={"sha256": unhashed.digest()})
    write_atomically(_path(root, study, len(earlier) + 1), deviation.to_bytes())
    return deviation
