"""NumPy's functions that call a function of the user's on parts of an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, ShapeError, UnknownValueError
from dualcast._base.types import type_of
from dualcast._control.holomorphic import Holomorphic
from dualcast._engine.complex_pairs import flat_parts, regrouped, width
from dualcast._engine.handles import handle
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import known
from dualcast._engine.ops import higher_order, structure
from dualcast._engine.ops.chain import Scalar
from dualcast._engine.stage import trace
from dualcast._ir.graph import Graph, Node
from dualcast._numpy import views
from dualcast._numpy.arrays.creation import new_array
from dualcast._numpy.arrays.manipulation import stack
from dualcast._numpy.dispatch import implements
from dualcast._numpy.indexing import axis_index
from dualcast._numpy.promotion import as_dtype, operand, truth, value_of
from dualcast._numpy.views import as_handle, as_shape, constant


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    along = axis_index(axis, as_handle(arr).ndim)
    lines = views.moveaxis(arr, along, -1)
    lead = lines.shape[:-1]
    if 0 in lead:
        raise ShapeError(
            f"an array of shape {np.shape(arr)} has no lines along axis {axis}",
            "test for the empty case first",
        )
    results = [value_of(func1d(lines[index], *args, **kwargs)) for index in np.ndindex(lead)]
    shape = results[0].shape
    result = stack([*map(handle, results)]).astype(results[0].dtype).reshape(lead + shape)
    return views.moveaxis(result, range(-len(shape), 0), range(along, along + len(shape)))


@implements(np.apply_over_axes)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    x = as_handle(a)
    for axis in [axis_index(axis, x.ndim) for axis in as_shape(axes)]:
        result = as_handle(func(x, axis))
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ShapeError(
                f"the function turned shape {x.shape} into {result.shape}",
                "it must keep the axis that it is given, or drop only that one",
            )
        x = result if result.ndim == x.ndim else views.expand_dims(result, axis)
    return x


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = as_handle(x)
    conditions = constant(truth(value_of(condlist)))
    masks = list(conditions[None] if conditions.ndim < 1 + bool(x.ndim) else conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(stack(masks), 0))
    if len(funclist) != len(masks):
        raise ArgumentError(
            f"piecewise got {len(masks)} conditions and {len(funclist)} functions",
            "give one function for each condition, and perhaps one more for the rest",
        )
    result = new_array(value_of(np.zeros_like(x)))
    for mask, piece in zip(map(as_handle, masks), funclist):
        if not callable(piece):
            result[mask] = piece
        elif known(mask._now) is None:
            values = _piece_on_all(lambda part, f=piece: f(part, *args, **kw), x, mask)  # type: ignore[misc]
            result = new_array(value_of(np.where(mask, values, result)))
        elif (part := x[mask]).size:
            result[mask] = piece(part, *args, **kw)
    return result


def _piece_on_all(piece: Callable[[Any], Any], x: Any, mask: Any) -> Any:
    """Evaluate a piece at every element, since under jit and vmap its mask is not known."""
    flat, chosen = x.reshape(-1), views.broadcast_to(mask, x.shape).reshape(-1)
    if not x.size:
        return x
    # Elements outside the mask are replaced by one inside it, which is in the piece's domain.
    given = value_of(np.where(chosen, flat, flat[np.argmax(chosen)]))
    graph, captured = trace(
        lambda part: [as_dtype(operand(piece(handle(part))), x.dtype)], [type_of(given)], "jit"
    )
    if not _is_elementwise(graph, width([given])):
        raise UnknownValueError(
            "under jit and vmap the pieces of piecewise must work element by element, since the "
            "number of elements that each gets is not known",
            "use np.where or np.select, with where= on any reduction",
        )
    (values,) = regrouped(replay(graph, [*flat_parts([given]), *captured]), [given])
    return handle(structure.broadcast_to(values, given.shape)).reshape(x.shape)


def _is_elementwise(graph: Graph, count: int) -> bool:
    """Whether every node that depends on the first ``count`` inputs is elementwise."""
    reached: set[Any] = set(graph.inputs[:count])
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            if not _acts_per_element(node):
                return False
            reached.update(node.outputs)
    return True


def _acts_per_element(node: Node) -> bool:
    if node.primitive in (higher_order.custom, higher_order.call):
        return all(_acts_per_element(inner) for graph in node.subgraphs() for inner in graph.nodes)
    if node.primitive is higher_order.host:
        return node.params["function"].shapes is None
    plain = (higher_order.map_, higher_order.check, structure.broadcast)
    return isinstance(node.primitive, (Scalar, Holomorphic)) or node.primitive in plain
