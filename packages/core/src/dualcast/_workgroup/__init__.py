"""Row programs and library kernels as C for devices that run work-groups: CUDA and OpenCL.

Only ``public`` and what it names are loaded before the first kernel is needed.
"""
