"""State cells, and what keeps a call's writes to them all or nothing."""
