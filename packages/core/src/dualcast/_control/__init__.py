"""Rules for the primitives that hold graphs: calls, branches, loops, kernels."""
