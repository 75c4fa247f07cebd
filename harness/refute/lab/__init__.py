"""The lab: small models trained on a drawn world, where the truth of a claim can be read off the pixels."""

from pathlib import Path

WEIGHTS = Path(__file__).parent / "weights"
SAE_TOP_K = 16
