"""State cells, and the transactions that make a call's writes to them all or nothing."""
