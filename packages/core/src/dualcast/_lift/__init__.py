"""From the bytecode of a scalar Python function to a kernel graph."""
