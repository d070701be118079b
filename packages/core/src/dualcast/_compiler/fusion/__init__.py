"""Groups a graph's nodes into kernels, lays out their arrays, and lowers each to a row program."""
