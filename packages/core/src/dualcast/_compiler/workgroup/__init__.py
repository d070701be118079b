"""Compiles kernels and routines to C for devices that run work-groups: CUDA and OpenCL.

``backend`` is the base class of such backends, and ``programs`` builds and caches their code. The
``printer`` writes a kernel as C, and the ``library`` has sorts, products and the like. Both fill
``recipes``, which ``recipe_launch`` queues. A routine runs as a ``member_kernel``, a
``single_kernel`` or a ``launch_sequence``, the last after ``row_fusion`` and ``zero_signs``.
A call's launches are recorded as one of the ``plans``, for ``replays``.

Only what ``dualcast.extend.workgroup`` names is loaded before the first kernel is needed.
"""
