"""The intermediate representation, as plain data: primitives, graphs, kernels and routines."""
