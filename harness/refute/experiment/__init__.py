"""From a plan to a score table. Only `bench`, `engines`, `audit`, `preflight` and `reference` import torch,
and only when something is missing from the store."""
