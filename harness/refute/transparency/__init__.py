"""Merkle trees, checkpoints and the log. They only hash, so a plan opens without the `sign` extra."""
