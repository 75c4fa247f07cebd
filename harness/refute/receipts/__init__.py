"""What a run leaves behind: run folders with their receipts, and the store."""
