"""When each plan was sealed, what each amendment changed, and each deviation."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pydantic import AwareDatetime

from refute.base.records import Record
from refute.plan.deviations import Deviation
from refute.plan.sealing import SealedPlan
from refute.report.text import plain

# They describe a plan, and change nothing that it does.
REMARKS = {"format", "amendment", "published", "ours", "cites", "replication"}
MOST_CHANGES, VALUE_CHARACTERS = 30, 160


class Event(Record):
    at: AwareDatetime
    study: str
    kind: Literal["plan", "amendment", "deviation"]
    sha256: str
    what: str
    changes: list[str] = []
    seen: str | None


def in_order(events: Iterable[Event]) -> list[Event]:
    return sorted({(one.study, one.sha256, one.at): one for one in events}.values(), key=lambda one: one.at)


def deviation_event(one: Deviation) -> Event:
    return Event(at=one.recorded_at, study=one.study, kind="deviation", sha256=one.sha256, what=one.what, seen=one.seen)


def chain_events(sealed: SealedPlan) -> list[Event]:
    return [event for one in sealed.chain for event in (_sealing(one), *map(deviation_event, one.deviations))]


def _sealing(sealed: SealedPlan) -> Event:
    what, changes = "", []
    if amendment := sealed.plan.amendment:
        what = f"Builds on {', '.join(amendment.parents)}."
        what += f" Follows up {amendment.follows_up}." if amendment.follows_up else ""
        name = amendment.follows_up or [*amendment.parents][-1]
        parent = next(one.plan for one in sealed.ancestors if one.study.endswith(f"/{name}"))
        if parent.kind == sealed.plan.kind:
            old, new = (one.model_dump(mode="json", exclude=REMARKS) for one in (parent, sealed.plan))
            changes = list(_changes(old, new))
            what += f" Its changes from {name}:" if changes else f" It changes no setting of {name}."
    if (more := len(changes) - MOST_CHANGES) > 0:
        changes[MOST_CHANGES:] = [f"and {more:,} more, which the sealed plans show"]
    return Event(
        at=sealed.seal.sealed_at,
        study=sealed.study,
        kind="amendment" if amendment else "plan",
        sha256=sealed.seal.sha256,
        what=what,
        changes=changes,
        seen=amendment.seen if amendment else None,
    )


def _changes(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if old == new or (_is_unset(old) and _is_unset(new)):
        return
    if _is_unset(old) or _is_unset(new):
        yield f"{key}: dropped" if _is_unset(new) else f"{key}: added, as {_shown(new)}"
    elif key.endswith(".sha256"):
        yield f"{key}: other files"
    elif isinstance(old, dict) and isinstance(new, dict):
        for name in new | old:
            yield from _changes(old.get(name), new.get(name), f"{key}.{name}".removeprefix("."))
    elif isinstance(old, list) and isinstance(new, list):
        parts = {"adds": [one for one in new if one not in old], "drops": [one for one in old if one not in new]}
        yield f"{key}: {'; '.join(f'{verb} {_shown(part)}' for verb, part in parts.items() if part) or 'reordered'}"
    else:
        yield f"{key}: from {_shown(old)} to {_shown(new)}"


def _is_unset(value: Any) -> bool:
    return value in (None, [], {})


def _shown(value: Any) -> str:
    """Numbers are as the plan has them, since rounding could hide the change."""
    if isinstance(value, dict):
        text = "; ".join(
            f"{key} {_shown(part)}" for key, part in value.items() if key != "sha256" and not _is_unset(part)
        )
    elif isinstance(value, list):
        text = ", ".join(map(_shown, value))
    else:
        text = plain(value) if isinstance(value, bool) else str(value)
    return text[:VALUE_CHARACTERS] + "…" * (len(text) > VALUE_CHARACTERS)
