"""How often a plan's verdict is right: its real rules, applied to simulated score tables."""
