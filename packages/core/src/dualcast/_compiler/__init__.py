"""The compiler: from a graph to a program of fused kernels. ``docs/compiler.md`` lists its passes.

``program.py`` is the entry point, and ``pipeline.py`` orders the passes that come before fusion.
"""
