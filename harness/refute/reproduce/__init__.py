"""Remake a sample of someone's run on this machine, and compare it with their receipt."""
