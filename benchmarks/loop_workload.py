"""A workload from three spellings of one loop: plain Python, ours, and JAX's."""

from functools import partial

from .workload import Workload


def loop_workload(name, target, size, inputs, plain, ours, peer, **fields):
    """``ours(dc, *arrays)`` is given dualcast, which the peers' processes must not import."""

    def build():
        import dualcast as dc

        return partial(ours, dc)

    fields = {"plain": plain, "peer_loops": True, "cpu_only": True} | fields
    return Workload(name, target, size, inputs, build, peer, ("jax",), **fields)


def _recomputing_scan(step, *args, **options):
    import jax

    return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), *args, **options)


def with_each_scan(*forms):
    """The peer that tries each ``form(xp, scan, *arrays)`` with and without ``jax.checkpoint``."""

    def peer(xp, **hints):
        import jax

        scans = jax.lax.scan, _recomputing_scan
        return [partial(form, xp, scan, **hints) for form in forms for scan in scans]

    return peer


def with_jax(*forms):
    """The peer that tries each ``form(xp, lax, *arrays)``."""

    def peer(xp):
        import jax

        return [partial(form, xp, jax.lax) for form in forms]

    return peer
