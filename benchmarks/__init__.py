"""The workloads, run beside JAX and PyTorch by ``compare`` and over commits by asv."""
