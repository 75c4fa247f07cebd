from refute.verdict import Finding


def most_prompts(table, plan, scorer, arm):
    if len(table.random_arms) != plan.controls.count or list(table.prompts) != plan.data.prompts:
        return Finding.not_estimable("the table is not the plan's")
    if table.values(scorer, "baseline").shape != (len(plan.data.prompts), len(plan.data.seeds)):
        return Finding.not_estimable("the cells are not laid out by prompt and seed")
    least = plan.rules.min_effect[scorer]
    share = (table.change(scorer, arm).mean(axis=1) >= least).mean()
    return Finding.of(share >= 0.8, share, 0.8, f"the score rises by {least:g} for {share:.0%} of prompts; needs 80%")
