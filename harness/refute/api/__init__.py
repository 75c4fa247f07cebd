"""Whole studies, from a sealed plan to a receipt. The plugin and the commands both go through here."""
