"""Row programs and library kernels as C for devices that run work-groups: CUDA and OpenCL.

Only what ``dualcast.extend.workgroup`` names is loaded before the first kernel is needed.
"""
