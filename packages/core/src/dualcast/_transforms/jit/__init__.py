"""``jit``: tracing a function once, and finding that trace again."""
