"""Compiles kernels and routines to C for devices that run work-groups: CUDA and OpenCL.

``backend`` is the base class of such backends, and ``programs`` builds and caches their code. The
``printer`` writes a kernel as C, and the ``library`` has sorts, products and the like. Both fill
``recipes``, which ``recipe_launch`` queues. A routine runs as a ``single_kernel`` or as a
``launch_sequence``.

Only what ``dualcast.extend.workgroup`` names is loaded before the first kernel is needed.
"""
