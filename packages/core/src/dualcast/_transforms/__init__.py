"""The transforms that users call: each takes a Python function apart at its boundary."""
