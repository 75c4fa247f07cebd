"""One self-contained page for each claim, and an index of them, built from the run folders alone."""

from refute.report.pages import claims_with_runs, write_claim_report, write_index

__all__ = ["claims_with_runs", "write_claim_report", "write_index"]
