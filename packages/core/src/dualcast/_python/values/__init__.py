"""The lifter's abstract values, and the state that it keeps along each path."""
