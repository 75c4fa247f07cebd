"""A human check's figures, as sentences."""

from collections.abc import Mapping
from typing import Any


def figure_lines(figures: Mapping[str, Any]) -> list[str]:
    unseen, agreement = figures["unseen"], figures["agreement"]
    lines = [f"All pairs: {_result(figures)}."]
    if unseen is None:
        lines.append("Every pair had been seen before.")
    elif unseen["pairs"] < figures["pairs"]:
        lines.append(f"Without the {figures['pairs'] - unseen['pairs']} seen before: {_result(unseen)}.")
    else:
        lines.append("No pair was marked as seen before.")
    for name, rater in figures["raters"].items():
        if len(figures["raters"]) > 1:
            lines.append(f"{name}: {_result(rater['result'])}.")
        catch = rater["catch"]
        caught = f", and in {catch['left']} of {catch['pairs']} catch pairs (two-sided p = {catch['p']:.2g})"
        lines.append(
            f"Side bias: {name} chose left in {rater['left_share']:.0%} of pairs{caught if catch['pairs'] else ''}."
        )
    if agreement:
        kappa = "" if agreement["kappa"] is None else f" (Fleiss's kappa {agreement['kappa']:.2f})"
        lines.append(f"Agreement: two raters chose alike in {agreement['share']:.0%} of pairs{kappa}.")
    lines += [f"Not counted: {name} {' and '.join(seen)}." for name, seen in figures["excluded"].items()]
    return [f"Scripted. {line}" for line in lines] if figures["scripted"] else lines


def _result(result: Mapping[str, Any]) -> str:
    low, high = result["interval"]
    aside = result["pairs"] - result["decided"]
    return (
        f"steered image chosen in {result['steered']} of {result['decided']}, "
        f"95% interval {low:.1%} to {high:.1%}, one-sided exact p = {result['p']:.3g}"
        + (f" ({aside} tied, identical or repeated pairs left out)" if aside else "")
    )
