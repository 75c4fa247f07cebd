"""Numbers, dates and rules, as a page words them."""

from datetime import UTC, datetime
from typing import Any

from refute.verdict import Finding

NOTHING = "\N{EN DASH}"


def number(value: float | None, decimals: int = 2) -> str:
    if value is None:
        return NOTHING
    if value == int(value):
        written = f"{int(value):,}"
    else:
        written = f"{value:.{decimals}g}" if abs(value) < 10**-decimals else f"{value:,.{decimals}f}"
    return written.replace("-", "\N{MINUS SIGN}")


def fixed(value: float | None) -> str:
    """For scores, which line up in columns."""
    return NOTHING if value is None else f"{value:z,.2f}".replace("-", "\N{MINUS SIGN}")


def value_and_threshold(finding: Finding) -> tuple[str, str]:
    return number(finding.value, finding.decimals), number(finding.threshold, finding.decimals)


def plain(value: Any) -> str:
    """Any figure that is not a table."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or isinstance(value, int | float):
        return number(value)
    if isinstance(value, list):
        is_interval = len(value) == 2 and all(isinstance(end, float) for end in value)
        return (" to " if is_interval else ", ").join(map(plain, value)) or "none"
    if isinstance(value, dict):
        return "; ".join(f"{words(key)}: {plain(part)}" for key, part in value.items()) or "none"
    return str(value)


def words(key: str) -> str:
    return key.replace("_", " ")


def sentence(text: str) -> str:
    first = text[:1] if text.startswith("refute ") else text[:1].upper()
    return first + text[1:] + "." * (not text.endswith("."))


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
