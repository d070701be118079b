"""Gradient clipping. Both functions return a new tree, and leave the given one as it is."""

from __future__ import annotations

import functools
import math
from typing import Any

import dualcast as dc
import dualcast.numpy as np
from dualcast.extend import if_used, portable, without_repeats
from dualcast_layers._checks import Array, as_array, as_floats, as_real_pairs, widened
from dualcast_layers._options import limit, positive
from dualcast_layers._parameter_trees import gradients_by_name

_WHO = "clip_grad_norm"


@dc.elementwise
def _finite(norm: Any) -> Any:
    """A kernel, so that it also raises under ``jit``, where the norm is known only later."""
    if not math.isfinite(norm):
        raise dc.ArgumentError(
            f"clip_grad_norm got gradients whose norm is {norm}",
            "lower the learning rate, or look for NaN in the data",
        )
    return norm


def _arrays(grads: Any, who: str, *, or_complex: bool = False) -> list[Array]:
    named = gradients_by_name(grads, who).items()
    return [
        as_array(leaf, who, f"gradient {name!r}", or_complex=or_complex) for name, leaf in named
    ]


def _norm(arrays: list[Array], order: float) -> Array:
    arrays = [widened(array) for array in arrays if array.size]
    if not arrays:
        return np.float32(0)
    sizes = [np.abs(array) for array in arrays]
    largest = functools.reduce(np.maximum, map(np.max, sizes))
    if order == math.inf:
        return largest
    # In units of the largest entry, or the powers of an exploding gradient would overflow.
    unit = dc.stop_gradient(np.where((largest > 0) & (largest < math.inf), largest, 1))
    # abs would lose the curvature at an entry of 0.
    bases = map(as_real_pairs, arrays) if order == 2 else sizes
    total = sum(np.sum((base / unit) ** order) for base in bases)
    return unit * np.where(total == 0, 0, np.where(total == 0, 1, total) ** (1 / order))


@portable
def clip_grad_norm(
    grads: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> tuple[Any, Array]:
    """The gradients, scaled together to a norm of at most ``max_norm``, and the norm they had.

    Args:
        norm_type: the order of the norm, which may be ``math.inf``.
        error_if_nonfinite: raise if the norm is NaN or infinite. Otherwise NaN spreads.
    """
    largest = isinstance(norm_type, float | str) and norm_type in (math.inf, "inf")
    order = math.inf if largest else positive(norm_type, _WHO, "norm_type")
    norm = _norm(_arrays(without_repeats(grads), _WHO, or_complex=True), order)
    norm = _finite(norm) if error_if_nonfinite else norm
    max_norm = limit.or_traced(max_norm, norm.dtype, _WHO, "max_norm")
    factor = np.minimum(max_norm / (norm + 1e-6), 1)

    def scaled(leaf: Any) -> Array:
        gradient = as_floats(as_array(leaf, _WHO, or_complex=True))
        product = (gradient * factor).astype(gradient.dtype, copy=False)
        # A complex product loses the sign of its zeros, which marks an unused parameter.
        is_complex = gradient.dtype.kind == "c"
        return if_used(gradient, lambda: product, gradient) if is_complex else product

    return dc.tree_map(scaled, grads), norm


@portable
def clip_grad_value(grads: Any, clip_value: float) -> Any:
    """The gradients, with each entry held between ``-clip_value`` and ``clip_value``."""
    who = "clip_grad_value"
    _arrays(grads, who)

    def clipped(leaf: Any) -> Array:
        gradient = as_floats(as_array(leaf, who))
        bound = limit.or_traced(clip_value, gradient.dtype, who, "clip_value")
        return np.clip(gradient, -bound, bound)

    return dc.tree_map(clipped, grads)
