"""Seal a plan, and open one only if it is still what was sealed."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime

from refute.base import project
from refute.base.errors import PlanError, SealError, SigningError
from refute.base.files import checksum_listing, content_digest, now, sha256, write_atomically
from refute.base.records import Record, Sha256
from refute.plan.anchor import PlanAnchor, plan_anchor_path, with_drawn_seeds
from refute.plan.base import BasePlan, ProjectPath
from refute.plan.deviations import Deviation, read_deviations
from refute.plan.lock import Lock, lock_name
from refute.plan.reading import PlanText, new_lock, read_plan, with_lock
from refute.plan.schema import Plan


class Seal(Record):
    # Since 2, `files` include any lock file and the modules that it lists, and a plan's code may read no others.
    format: Literal[1, 2] = 1
    study: str
    # The plan's hash: that of the `sha256sum` listing of `files`.
    sha256: Sha256
    sealed_at: AwareDatetime
    files: dict[ProjectPath, Sha256]


@dataclass(frozen=True)
class SealedPlan:
    root: Path
    # With its seeds and control draw taken from `anchor`, if it asks for that and has one.
    plan: BasePlan
    seal: Seal
    # Every ancestor, each after its own parents.
    ancestors: tuple["SealedPlan", ...]
    deviations: tuple[Deviation, ...]
    # The plan's files, seal, deviations and anchor by their paths in the project: enough to open it elsewhere.
    files: dict[str, bytes]
    anchor: PlanAnchor | None
    lock: Lock

    @property
    def study(self) -> str:
        return self.seal.study

    @property
    def chain(self) -> tuple["SealedPlan", ...]:
        return (*self.ancestors, self)

    @property
    def follows_up(self) -> str | None:
        earlier = self.plan.amendment and self.plan.amendment.follows_up
        return f"{project.split_study(self.study)[0]}/{earlier}" if earlier else None

    @property
    def spares(self) -> str | None:
        """The crop study that only this one's PASS would need, and which is left out if this one stops early."""
        crops = isinstance(self.plan, Plan) and self.plan.rules.stops_early and self.plan.rules.zoom_left_to
        return f"{project.split_study(self.study)[0]}/{crops}" if crops else None

    def pins(self, other: "SealedPlan") -> bool:
        return any(ancestor.seal == other.seal for ancestor in self.ancestors)

    @property
    def draws_seeds(self) -> bool:
        return isinstance(self.plan, Plan) and self.plan.data.seeds_from_anchor

    @property
    def scored_plan(self) -> Plan:
        """The plan as it is run and judged."""
        if not isinstance(self.plan, Plan):
            raise PlanError(f"{self.study} is a {self.plan.kind} study, which has no score table")
        if self.draws_seeds and not self.anchor:
            raise SealError(
                f"{self.study} draws its seeds from its anchor, and has none. Run `refute anchor`, which writes "
                f"{plan_anchor_path(Path(), self.study).as_posix()}, and keep that file with the seal."
            )
        return self.plan


def follow_ups(sealed: SealedPlan, others: Iterable[SealedPlan]) -> list[SealedPlan]:
    """Those that would take this study's place."""
    return [other for other in others if other.follows_up == sealed.study and other.pins(sealed)]


def file_digests(text: PlanText) -> dict[str, str]:
    return {name: content_digest(name, data) for name, data in sorted(text.files.items())}


def plan_digest(text: PlanText) -> str:
    return sha256(checksum_listing(file_digests(text)))


def seal_plan(root: Path, study: str, lock: Lock | None = None) -> SealedPlan:
    """Sealing again changes nothing: the first time stands, and an altered plan is refused.

    With no `lock`, only the plan's code is locked, and the first run fixes the other files.
    """
    path = project.seal_path(root, study)
    if not path.exists():
        text = read_plan(root, study)
        text = with_lock(root, study, text, lock or new_lock(root, text.plan, {}))
        if isinstance(text.plan, Plan) and text.plan.images and text.plan.data.seeds_from_anchor:
            raise PlanError(f"{study}: data.seeds_from_anchor: existing images already have their seeds. Remove it.")
        _open_ancestors(root, study, text.plan, {})
        _apply_anchor(root, study, text.plan, plan_digest(text))
        if data := text.files.get(name := lock_name(study)):
            write_atomically(root / name, data)
        else:
            (root / name).unlink(missing_ok=True)
        seal = Seal(format=2, study=study, sha256=plan_digest(text), sealed_at=now(), files=file_digests(text))
        write_atomically(path, seal.to_bytes())
    return open_sealed(root, study)


def read_lock(root: Path, study: str) -> Lock:
    return Lock.read(root / lock_name(study), SealError)


def open_sealed(root: Path, study: str) -> SealedPlan:
    return _open(root, study, {})


def _open(root: Path, study: str, opened: dict[str, SealedPlan | None]) -> SealedPlan:
    if study in opened:
        if (known := opened[study]) is None:
            raise SealError(f"{study} is among its own parents")
        return known
    opened[study] = None
    path = project.seal_path(root, study)
    text = read_plan(root, study)
    if not path.exists():
        raise SealError(f"{study} is not sealed. When its plan is final, run `refute seal {study}`.")
    seal = Seal.read(path, SealError)
    lock = read_lock(root, study) if lock_name(study) in seal.files else Lock()
    text = with_lock(root, study, text, lock)
    digests = file_digests(text)
    if changed := sorted({name for name, _ in digests.items() ^ seal.files.items()}):
        raise SealError(
            f"{', '.join(changed)} changed after {study} was sealed. Restore the sealed text, "
            f"and make the change in an amendment: `refute seal {study} --amend NAME`."
        )
    if (seal.study, seal.sha256) != (study, plan_digest(text)):
        raise SealError(f"{path} is not the seal of this plan. Restore it from version control.")
    deviations = read_deviations(root, study, seal.sha256)
    records: dict[Path, Record] = {path: seal, **deviations}
    plan, anchor = _apply_anchor(root, study, text.plan, seal.sha256)
    if anchor:
        records[plan_anchor_path(root, study)] = anchor
    files = text.files | {at.relative_to(root).as_posix(): record.to_bytes() for at, record in records.items()}
    ancestors = _open_ancestors(root, study, text.plan, opened)
    sealed = opened[study] = SealedPlan(root, plan, seal, ancestors, tuple(deviations.values()), files, anchor, lock)
    return sealed


def _apply_anchor(root: Path, study: str, plan: BasePlan, digest: str) -> tuple[BasePlan, PlanAnchor | None]:
    if not (path := plan_anchor_path(root, study)).exists():
        return plan, None
    try:
        anchor = PlanAnchor.read(path, SigningError)
        rekor_root = anchor.rekor_root(digest)
    except SigningError as error:
        raise SealError(
            f"{path} is not a valid anchor of {study}: {error}. A change to an anchored plan belongs in an "
            "amendment. If the plan is unchanged, delete this file, and `refute anchor` restores it from the log."
        ) from None
    if isinstance(plan, Plan) and plan.data.seeds_from_anchor:
        plan = with_drawn_seeds(plan, rekor_root)
    return plan, anchor


def _open_ancestors(
    root: Path, study: str, plan: BasePlan, opened: dict[str, SealedPlan | None]
) -> tuple[SealedPlan, ...]:
    claim, _ = project.split_study(study)
    ancestors: dict[str, SealedPlan] = {}
    for name, pinned in (plan.amendment.parents if plan.amendment else {}).items():
        parent = _open(root, f"{claim}/{name}", opened)
        if parent.seal.sha256 != pinned:
            raise SealError(
                f"{project.plan_path(root, study)}: amendment.parents.{name} pins {pinned}, "
                f"but that plan's hash is {parent.seal.sha256}"
            )
        ancestors |= {ancestor.study: ancestor for ancestor in parent.chain}
    return tuple(ancestors.values())
