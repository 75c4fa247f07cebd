"""A rule: the score must rise for most prompts."""

from refute.verdict import Finding


def most_prompts(table, plan, scorer, arm):
    by_prompt = table.change(scorer, arm).mean(axis=1)
    share = (by_prompt > 0).mean()
    return Finding.of(share >= 0.8, share, 0.8, f"the score rises for {share:.0%} of prompts; needs 80%")
