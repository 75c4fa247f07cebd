"""What `refute verify` prints."""

from refute.rules.effects import Effect
from refute.verification.run import Level, Verification

MOST_PROBLEMS = 50


def printable(line: str) -> str:
    """A stranger's text must not start a line of its own or steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def summary(study: str, result: Verification, *, has_log: bool) -> list[str]:
    if result.problems:
        lines = [f"{study}: NOT VERIFIED", *(f"  problem: {one}" for one in result.problems[:MOST_PROBLEMS])]
        if (more := len(result.problems) - MOST_PROBLEMS) > 0:
            lines.append(f"  and {more:,} more")
        return [*map(printable, lines)]
    levels = ", ".join(level for level in Level if level in result.levels)
    if judgement := result.confirmed:
        lines = [f"{study}: verified ({levels})", f"  verdict: {judgement.verdict}, recomputed. {judgement.reason}"]
        effects = Effect.all_of(result.sealed.plan if result.sealed else None, judgement, result.figures)
        lines += [f"  {effect}." for effect in effects]
        cautions = [*judgement.notes, *result.cautions]
    else:
        lines, cautions = [f"{study}: NO VERDICT to confirm (the files are {levels})"], result.cautions
    lines += [f"  {level}: {result.levels[level]}" for level in Level if level in result.levels]
    for label, items in [
        ("checked", result.checked),
        ("note", cautions),
        ("absent", [*result.absent, *_missing_levels(result, has_log)]),
        ("not proved", _limits(result)),
    ]:
        lines += [f"  {label}: {item}" for item in items]
    return [*map(printable, lines)]


def _missing_levels(result: Verification, has_log: bool) -> list[str]:
    missing = []
    if Level.SIGNED not in result.levels:
        found = "a log is present, but counts only under a key that you supply with --key"
        missing.append(f"a signature: {found if has_log else 'there is no log'}")
    if Level.ANCHORED not in result.levels:
        missing.append("an anchor: one counts only under --key and --trusted-root")
    if Level.DRAWN not in result.levels:
        claimed = result.sealed and result.sealed.draws_seeds
        missing.append(f"{Level.DRAWN}: {'the anchor was not checked' if claimed else 'the plan does not ask for it'}")
    return missing


def _limits(result: Verification) -> list[str]:
    limits = ["that the scores came from these models: `refute reproduce` tests that"] * bool(result.receipt.evidence)
    if Level.SIGNED not in result.levels:
        limits.append("who made this run, or that nobody rewrote all of it together")
    if Level.DRAWN in result.levels:
        limits.append("that no other plan was tried in private, or anchored outside this log")
    else:
        limits.append("that the plan came before the outputs, or that no other plan or run was tried in private")
    return limits
