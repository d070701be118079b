"""Functions over trees of arrays, cells and modules: ``tree_map``, ``to_device`` and the like."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, at
from dualcast._backend.registry import find_place
from dualcast._base.errors import DTypeError, ShapeError, TracingError
from dualcast._base.trees import WRAPPERS, flatten, map_leaves
from dualcast._base.types import Value, complex_dtype, is_complex, is_inexact
from dualcast._base.wrapper import liftable
from dualcast._checks.frozen_values import held
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._engine.boundary import as_result, is_array, is_weak, lower, public
from dualcast._engine.complex_pairs import parts
from dualcast._engine.handles import Traced, handle
from dualcast._engine.levels import Tracer, innermost
from dualcast._engine.ops import scalar
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.structure import concat, reshape_to, slice_axis
from dualcast._engine.placement import cells_of, place_for, stored_values
from dualcast._engine.snapshots import private
from dualcast._engine.state.cells import State
from dualcast._engine.state.interrupts import recovering
from dualcast._engine.transfers import moved
from dualcast._modules.copies import rebuilt, with_contents
from dualcast._modules.members import hides_derivatives
from dualcast._modules.module import Module, trainable
from dualcast._modules.tied_names import dict_keys, repeats
from dualcast._modules.unused_parameters import with_marks_of
from dualcast._numpy.promotion import flattened, value_of
from dualcast._transforms.arguments import flat_inputs, spans


@recovering
def tree_map(f: Callable[..., Any], tree: Any, /, *trees: Any) -> Any:
    """``f`` applied to the matching leaves of trees with one structure.

    The leaves of a module are its trainable parameters, and it matches its gradient, the dict by
    dotted name. If the first tree holds a module, the result holds a copy with new parameters,
    which shares the other cells.
    """
    leaves, structure = flatten(tree, whole=WRAPPERS)
    others = [structure.leaves_of(_modules_as_dicts(x), "a tree in tree_map") for x in trees]
    new: dict[State, Any] = {}
    for i, (key, leaf, *rest) in enumerate(zip(dict_keys(structure), leaves, *others)):
        if isinstance(leaf, Module):
            cells = trainable(leaf)
            values = tree_map(f, {name: cell.value for name, cell in cells.items()}, *rest)
            new.update(zip(cells.values(), values.values()))
        else:
            given = [x.value if isinstance(x, State) else x for x in (leaf, *rest)]
            # A module's gradient is a dict by name.
            leaves[i] = with_marks_of(given, f(*given)) if isinstance(key, str) else f(*given)
    return structure.build(_with_parameters(leaves, new) if new else leaves)


def _modules_as_dicts(tree: Any) -> Any:
    return map_leaves(lambda x: trainable(x) if isinstance(x, Module) else x, tree)


def _with_parameters(tree: Any, contents: dict[State, Any]) -> Any:
    return rebuilt(
        tree, lambda cell: with_contents(cell, contents[cell]) if cell in contents else cell
    )


def _stopped(leaf: Any) -> Any:
    if isinstance(leaf, State):
        return map_leaves(_stopped, leaf.value)
    if isinstance(leaf, Module):
        return _with_parameters(leaf, {cell: _stopped(cell) for cell in leaf.parameters().values()})
    if isinstance(leaf, Traced):
        return as_result(scalar.stop_gradient(leaf._now), leaf._weak)
    if innermost.get() is not None and hides_derivatives(leaf):
        raise TracingError(
            f"stop_gradient cannot reach the values or parameters in a {type(leaf).__name__}",
            "apply it to the arrays or the module inside, or to the result of the call",
        )
    return leaf


@liftable
def stop_gradient(tree: Any) -> Any:
    """The same values, as constants. A module becomes a copy whose parameters are constants."""
    return held(map_leaves(_stopped, tree))


@recovering
def destructure(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """All trainable values of a tree as one new vector, and the function that puts them back.

    The order is the same for a model and for its gradient. ``rebuild(v)`` is differentiable. It
    gives a new tree with ``v``'s precision, in which tied parameters are still tied, and whose
    other cells are the original's. The vector is complex if any value is. The real values
    among them stay real, and ``rebuild`` raises if ``v`` has an imaginary part there. If all were
    real, a complex ``v`` makes them all complex.
    """
    flat = flat_inputs(tree, "the tree")
    same = {flat.indices[i]: flat.indices[j] for i, j in repeats(flat.derivative_structure).items()}
    leaves = {i: flat.whole(flat.values, i) for i in sorted(flat.indices) if same.get(i, i) == i}
    strong = {value.dtype for i, value in leaves.items() if not flat.weak[i]}
    dtype = np.result_type(*(strong or [np.float64]), 0j if flat.complex else 0.0)
    with at(place_for(flat.values)):
        pieces = [flattened(cast(x, dtype)) for x in leaves.values()]
    places, size = dict(zip(leaves, spans(pieces))), sum(piece.shape[0] for piece in pieces)

    @recovering
    def rebuild(v: Any) -> Any:
        vector = value_of(v)
        if vector.shape != (size,):
            raise ShapeError(
                f"rebuild needs a vector of shape {(size,)}, and got shape {vector.shape}",
                "pass a vector like the one that destructure returned",
            )
        if not is_inexact(vector):
            raise DTypeError(f"rebuild needs floats, not {vector.dtype}", "use v.astype(float)")

        def value(i: int) -> Value:
            x = reshape_to(slice_axis(vector, 0, places[same.get(i, i)]), flat.values[i].shape)
            if i in flat.complex:
                return cast(x, complex_dtype(x.dtype))
            return _real_leaf(x) if flat.complex and is_complex(x) else x

        arrays = flat.with_leaves(lambda i: as_result(value(i)))
        return _with_parameters(arrays, {cell: handle(value(i)) for cell, i in flat.cells.items()})

    return as_result(concat(*pieces, axis=0) if pieces else np.zeros(0), fresh=True), rebuild


def _real_leaf(z: Value) -> Value:
    real, imag = parts(z)
    failure = Failure(
        DTypeError,
        "rebuild got an imaginary part for a value of the tree that is real",
        "keep it zero there, as a gradient does, or make that value complex before destructure",
    )
    require_none(scalar.less(0, scalar.absolute(scalar.stop_gradient(imag))), failure)
    return real


@recovering
def to_device(tree: Any, device: str) -> Any:
    """A copy of a tree with its arrays and cells on a device, such as "numpy" or "name:1"."""
    find_place(device)

    def leaf_on_device(leaf: Any) -> Any:
        if not is_array(leaf) or is_weak(leaf):
            return leaf
        value = lower(leaf)
        result = moved(value, device)
        if isinstance(result, Tracer):
            return handle(result)
        return public(private(result) if result is value else result)

    copied = rebuilt(tree, lambda cell: with_contents(cell, map_leaves(leaf_on_device, cell.value)))
    return map_leaves(leaf_on_device, copied)


def to_numpy(tree: Any) -> Any:
    """A copy of a tree with its arrays on the host."""
    return to_device(tree, "numpy")


def synchronize(tree: Any) -> Any:
    """Wait until the devices that hold a tree's arrays have computed them. Returns the tree.

    Given the name of a device in place of a tree, it waits for that device.
    """
    leaves = flatten(tree)[0]
    places = {x.place for x in stored_values([*leaves, *cells_of(leaves)]) if type(x) is Resident}
    if isinstance(tree, str) and (named := find_place(tree)):
        places.add(named)
    for place in places:
        place.backend.synchronize(place.device)
    return tree
