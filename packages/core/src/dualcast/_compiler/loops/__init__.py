"""Loop optimisations: code motion out of scans, rewrites of kernels' loops, and row blocking."""
