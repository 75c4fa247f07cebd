"""One self-contained page for each claim, and an index of them, built from run folders and seals."""

from refute.report.pages import claims_with_runs, write_claim_report, write_index

__all__ = ["claims_with_runs", "write_claim_report", "write_index"]
