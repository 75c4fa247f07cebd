"""Plans: what is claimed, how it is tested, and the seal that fixes both before any test image exists."""
