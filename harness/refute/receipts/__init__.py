"""Receipts: what a run leaves behind, and how an outsider checks it."""
