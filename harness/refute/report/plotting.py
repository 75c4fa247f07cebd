"""The geometry of small charts. Templates turn it into inline SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

Point = tuple[float, float]
# A chart is drawn at about its own size, on a phone and in a column of a wide page alike.
WIDTH, HEIGHT = 330, 230
LEFT, RIGHT, TOP, BOTTOM = 52, 320, 10, 190
MARGIN = 0.05
TICKS = 6
LEAST_SPAN = 0.01


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: dict[float, str]

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


def _tick(value: float) -> str:
    return f"{value:z.4g}".replace("-", "\N{MINUS SIGN}")


def linear_axis(label: str, values: Iterable[float]) -> Axis:
    """Always reaches 0, so that no effect looks larger than it is."""
    shown = [0.0, *values]
    span = max(max(shown) - min(shown), LEAST_SPAN)
    low, high = min(shown) - MARGIN * span, min(shown) + (1 + MARGIN) * span
    unit = 10.0 ** math.floor(math.log10(span / TICKS))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= TICKS)
    ticks = (count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1))
    return Axis(label, low, high, {tick: _tick(tick) for tick in ticks})


def ratio_axis(label: str, logs: Iterable[float]) -> Axis:
    """Takes the logarithms of ratios, and labels the ratios."""
    axis = linear_axis(label, [*logs, math.log(0.9), math.log(1.1)])
    ticks = {math.log(ratio): ratio for ratio in (float(f"{math.exp(at):.2g}") for at in axis.ticks)}
    labels = {at: f"{ratio:g}\N{MULTIPLICATION SIGN}" for at, ratio in ticks.items() if axis.low <= at <= axis.high}
    return Axis(label, axis.low, axis.high, labels)


@dataclass
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    # Each as its CSS classes and its SVG path.
    marks: list[tuple[str, str]] = field(default_factory=list)
    # Labels by CSS classes.
    legend: dict[str, str] = field(default_factory=dict)

    def left(self, x: float) -> float:
        return round(LEFT + self.x.share(x) * (RIGHT - LEFT), 1)

    def top(self, y: float) -> float:
        return round(BOTTOM - self.y.share(y) * (BOTTOM - TOP), 1)

    def dots(self, style: str, points: Iterable[Point], label: str = "") -> None:
        # A line of no length with round ends is a dot, in a third of a circle's bytes.
        self._add(f"dots {style}", "".join(f"M{self.left(x)} {self.top(y)}h0" for x, y in points), label)

    def lines(self, style: str, lines: Iterable[Sequence[Point]], label: str = "") -> None:
        paths = ("M" + "L".join(f"{self.left(x)} {self.top(y)}" for x, y in line) for line in lines)
        self._add(f"line {style}", "".join(paths), label)

    def level(self, style: str, y: float, label: str = "") -> None:
        self.lines(style, [[(self.x.low, y), (self.x.high, y)]], label)

    def upright(self, style: str, x: float, label: str = "") -> None:
        self.lines(style, [[(x, self.y.low), (x, self.y.high)]], label)

    def _add(self, style: str, path: str, label: str) -> None:
        if path:
            self.marks.append((style, path))
            if label:
                self.legend[style] = label


@dataclass(frozen=True)
class Bars:
    """A table whose numbers carry bars, so that long labels can wrap."""

    title: str
    caption: str
    heading: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[float | None]]]
    # Each column's scale reaches at least this far, so that a trifling value gets a trifling bar.
    reaches: Sequence[float]
    # Rows that there was no room for, from the middle of the order.
    omitted: int = 0
    are_shares: bool = False

    def extent(self, column: int, value: float) -> tuple[float, float]:
        """Where a bar starts, and its width, in per cent of its cell."""
        values = [0, self.reaches[column], *(cells[column] or 0 for _, cells in self.rows)]
        scale = 100 / (max(values) - min(values) or 1)
        return round((min(value, 0) - min(values)) * scale, 1), round(abs(value) * scale, 1)
