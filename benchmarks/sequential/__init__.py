"""Decoders, buffers, a filter and a solver, as users write them with our control flow.

In each file ``plain`` is Python and NumPy, and is the oracle. The rest are ours, and JAX's forms.
"""

from . import adaptive_ode, beam_search, greedy, kalman_gaps, kv_cache, ring_buffer, viterbi

WORKLOADS = [
    module.WORKLOAD
    for module in (viterbi, greedy, beam_search, ring_buffer, kv_cache, kalman_gaps, adaptive_ode)
]
