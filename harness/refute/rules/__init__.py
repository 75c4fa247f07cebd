"""Rules: pure functions from a score table and a plan to a finding, and the verdict that follows."""
