"""From a plan to a score table. Torch is imported only when something is missing from the store."""
