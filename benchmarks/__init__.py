"""The workloads, run beside other libraries by ``compare``, and over commits by asv.

asv takes any function in this folder named ``time_*``, ``mem_*`` or ``track_*`` for a benchmark.
"""
