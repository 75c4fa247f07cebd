"""Trains every model of the lab: `python -m refute.lab.train`."""
