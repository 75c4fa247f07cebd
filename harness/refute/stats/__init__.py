"""Statistics on plain arrays. Nothing here knows of plans, and nothing imports scipy.stats, which is slow."""
