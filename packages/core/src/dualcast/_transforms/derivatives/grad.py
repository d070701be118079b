"""``grad``, ``value_and_grad``, ``jacobian``, ``hessian``, ``jvp``, ``vjp`` and ``hvp``."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from dualcast._backend.places import at
from dualcast._base.errors import ArgumentError, DTypeError, DualcastError, ShapeError, StateError
from dualcast._base.lists import present
from dualcast._base.trees import LEAF, flatten
from dualcast._base.types import Value, is_complex
from dualcast._base.wrapper import LiftableGradient, Recipe, Wrapper, liftable, require_callable
from dualcast._control.analysis.dependence import reached_on_every_path
from dualcast._control.analysis.linearity import NotLinearError
from dualcast._engine.boundary import lower_argument, without_labels
from dualcast._engine.complex_pairs import paired
from dualcast._engine.ops.chain import cast
from dualcast._engine.placement import lent, place_for
from dualcast._engine.state.cells import State
from dualcast._engine.state.interrupts import recovering
from dualcast._modules.unused_parameters import may_be_zero
from dualcast._transforms.arguments import Flat, flat_inputs
from dualcast._transforms.derivatives import jacobians, passes

Argnums = int | Sequence[int]
Mode = Literal["forward", "reverse"]

#: Directions in one pass when ``chunk`` is not given. Memory grows with it, and overhead shrinks.
DEFAULT_CHUNK = 32


def _with_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise ShapeError(
            f"with has_aux=True the function must return a pair, not {flatten(result)[1]}",
            "return (result, aux)",
        )
    return result[0], result[1]


def _from_forward_mode(
    gradient: list[Value], run: passes.Pass, function: passes.Function, inputs: Flat
) -> Any:
    """The gradient, with a mark on each parameter that the loss did not use.

    Dual numbers give an unused parameter ordinary zeros, so if a gradient is all zeros, a reverse
    pass decides. Under ``jit`` that pass is dead code. After a collective, every process runs it.
    """
    spans = inputs.parameter_spans().values()
    if not any(run.communicated or all(map(may_be_zero, gradient[span])) for span in spans):
        return inputs.derivative(gradient)
    try:
        taped, pullback = passes.reverse_pass(function, inputs)
        others = pullback([taped.values[0].dtype.type(1)])
    except DualcastError:  # such as a rule that serves only forward mode
        return inputs.derivative(gradient)
    always = reached_on_every_path(taped.outputs.values[0])
    used = always or present(others)
    return inputs.gradient([x if u else y for x, y, u in zip(gradient, others, used)], always)


class Derivative(Wrapper):
    """What gradients and Jacobians share: their options, and the choice of arguments."""

    _modes: tuple[str, ...]

    def __init__(
        self,
        function: Callable[..., Any],
        who: str,
        argnums: Argnums,
        has_aux: bool,
        mode: str,
        chunk: int | None,
    ) -> None:
        super().__init__(function, who)
        if mode not in self._modes:
            raise ArgumentError(f"{who} has no mode {mode!r}", f"use one of {self._modes}")
        if chunk is not None and (not isinstance(chunk, int | np.integer) or chunk < 1):
            raise ArgumentError(f"chunk is {chunk!r}", "give a positive integer, or None")
        self._single = isinstance(argnums, int | np.integer)
        self._argnums = np.atleast_1d(argnums).tolist()
        if not all(type(i) is int for i in self._argnums):
            raise ArgumentError(f"argnums is {argnums!r}", "give an integer or a tuple of them")
        self._has_aux, self._mode, self._chunk = has_aux, mode, int(chunk or DEFAULT_CHUNK)

    @property
    def _given_argnums(self) -> Argnums:
        return self._argnums[0] if self._single else tuple(self._argnums)

    def _made_by(self, transform: Callable[..., Any], function: Callable[..., Any]) -> Recipe:
        options = {"has_aux": self._has_aux, "mode": self._mode, "chunk": self._chunk}
        return functools.partial(transform, **options), (function, self._given_argnums)

    def _checked(self, result: Any) -> Any:
        return result

    def _beside(self, inputs: Flat, args: Sequence[Any], kwargs: dict[str, Any]) -> at:
        return at(place_for([*inputs.values, args, kwargs], self._function))

    def _problem(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[passes.Function, Flat]:
        """The function of the chosen arguments alone, and those arguments."""
        positions = [i % len(args) for i in self._argnums if -len(args) <= i < len(args)]
        if len(set(positions)) != len(self._argnums):
            raise ArgumentError(
                f"argnums {self._argnums} does not fit {len(args)} positional arguments",
                "pass the differentiated arguments by position, and name each once",
            )

        others, kwargs = lent((args, kwargs), only_foreign=True)

        def chosen_only(chosen: Any) -> tuple[Any, Any]:
            replaced = dict(zip(positions, [chosen] if self._single else chosen))
            result = function(*[replaced.get(i, arg) for i, arg in enumerate(others)], **kwargs)
            result, aux = _with_aux(result, self._has_aux)
            return self._checked(result), aux

        chosen = tuple(args[i] for i in positions)
        return chosen_only, flat_inputs(chosen[0] if self._single else chosen, "the argument")


class _Gradient(Derivative, LiftableGradient):
    _modes = ("reverse", "forward")

    def _recipe(self) -> Recipe:
        return self._made_by(grad if self._who == "grad" else value_and_grad, self._function)

    def _checked(self, result: Any) -> Any:
        if type(result) is int:  # a constant branch, such as "return 0"
            return float(result)
        result = without_labels(result)
        structure = flatten(result.value if isinstance(result, State) else result)[1]
        value = lower_argument(result, "the loss") if structure == LEAF else None
        if value is None or value.shape != ():
            found = structure if value is None else f"an array of shape {value.shape}"
            raise ShapeError(
                f"{self._who} needs a scalar loss, but {self._name} returned {found}",
                "reduce it with np.sum or np.mean, return (loss, extras) with has_aux=True, or "
                "use dc.jacobian",
            )
        if is_complex(value):
            raise DTypeError(
                f"{self._who} needs a real loss, but {self._name} returned {value.dtype}",
                "return abs(z), z.real or z.imag; for a holomorphic f, dc.jvp(f, (z,), (1.0,)) "
                "gives f'(z)",
            )
        if value.dtype.kind != "f":
            raise DTypeError(
                f"{self._who} needs a floating-point loss, but {self._name} returned {value.dtype}",
                "return a float; counts and comparisons have no gradient",
            )
        return result

    @recovering
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function, inputs = self._problem(self._function, args, kwargs)
        with self._beside(inputs, args, kwargs):
            if self._mode == "forward":
                run, (row,) = jacobians.forward_blocks(function, inputs, self._chunk)
                return self._finish(run, _from_forward_mode(row, run, function, inputs))
            return self._reverse(function, inputs)

    def _call_in_kernel(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Inside a kernel, duals go through loops as they run, where a tape could not."""
        function, inputs = self._problem(functools.partial(call, self._function), args, kwargs)
        try:
            return self._forward_by_number(function, inputs)
        except NotLinearError:
            if self._mode == "forward":
                raise
            return self._reverse(function, inputs)

    def _options(self) -> str:
        return repr((self._who, self._single, self._argnums, self._has_aux, self._mode))

    def _around(self, function: Callable[..., Any]) -> _Gradient:
        argnums = self._given_argnums
        return _Gradient(function, self._who, argnums, self._has_aux, self._mode, self._chunk)

    def _forward_by_number(self, function: passes.Function, inputs: Flat) -> Any:
        """One pass for each input, since a kernel cannot hold an axis of directions."""
        seeds = [
            [x.dtype.type(1) if i == k else None for i, x in enumerate(inputs.values)]
            for k in range(len(inputs.values))
        ]
        runs = [passes.forward_pass(function, inputs, seed) for seed in seeds or [[]]]
        pairs = zip(runs, inputs.values)
        slopes = [None if t is None else cast(t, x.dtype) for (_, (t,)), x in pairs]
        return self._finish(runs[0][0], inputs.derivative(slopes))

    def _reverse(self, function: passes.Function, inputs: Flat) -> Any:
        run, pullback = passes.reverse_pass(function, inputs)
        always = reached_on_every_path(run.outputs.values[0]) if inputs.cells else None
        return self._finish(run, inputs.gradient(pullback([run.values[0].dtype.type(1)]), always))

    def _finish(self, run: passes.Pass, gradient: Any) -> Any:
        value = run.commit()
        if self._who == "grad":
            return (gradient, run.aux) if self._has_aux else gradient
        return ((value, run.aux) if self._has_aux else value), gradient


class _Jacobian(Derivative):
    _modes = ("auto", "reverse", "forward")

    def _recipe(self) -> Recipe:
        return self._made_by(jacobian, self._function)

    @recovering
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function, inputs = self._problem(self._function, args, kwargs)
        with self._beside(inputs, args, kwargs):
            run, blocks = self._blocks(function, inputs)
            result = run.outputs.derivative_structure.build(
                inputs.derivative(self._row(blocks, o, inputs, run.outputs))
                for o in run.outputs.indices
            )
        run.commit()
        return (result, run.aux) if self._has_aux else result

    def _row(
        self, blocks: jacobians.Blocks, index: int, inputs: Flat, outputs: Flat
    ) -> list[Value]:
        """The blocks of one result."""
        if index not in outputs.complex:
            return blocks[index]
        if inputs.complex:
            raise DTypeError(
                f"{self._who} would be the derivative of complex values in complex values, which "
                "in general takes two arrays",
                "pass the real and imaginary parts as two real arguments, or use dc.jvp, dc.vjp "
                "or dc.hvp; a holomorphic f has the Jacobian "
                "dc.jacobian(lambda z: f(z).real)(z).conj()",
            )
        return list(map(paired, blocks[index], blocks[index + 1]))

    def _blocks(
        self, function: passes.Function, inputs: Flat
    ) -> tuple[passes.Pass, jacobians.Blocks]:
        if self._mode == "forward":
            return jacobians.forward_blocks(function, inputs, self._chunk)
        # Only running the function tells how large its result is.
        try:
            run, pullback = passes.reverse_pass(function, inputs)
        except NotLinearError:
            if self._mode != "auto":
                raise
            return jacobians.forward_blocks(function, inputs, self._chunk)
        if self._mode == "auto" and run.outputs.size > max(inputs.size, self._chunk):
            # Forward mode would be quicker. If it fails, the tape that we have still serves.
            with contextlib.suppress(NotLinearError, StateError):
                again, blocks = jacobians.forward_blocks(function, inputs, self._chunk)
                jacobians.require_same(run, again)
                return run, blocks
        return run, jacobians.reverse_blocks(run, pullback, inputs, self._chunk)


class _Hessian(_Jacobian):
    _function: _Jacobian

    def _recipe(self) -> Recipe:
        return self._made_by(hessian, self._function._function)


@liftable
def grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    mode: Mode = "reverse",
    chunk: int | None = None,
) -> Callable[..., Any]:
    """The gradient of a scalar function.

    Args:
        f: returns a real floating-point scalar, or with ``has_aux`` a pair (scalar, anything).
        argnums: the position of the argument to differentiate, or a tuple of positions.
        has_aux: the function then returns (gradient, aux).
        mode: "reverse" runs ``f`` once on a tape. "forward" runs it on dual numbers, once for
            every ``chunk`` elements of the input.
        chunk: how many directions one forward pass follows; 32 if not given.

    The gradient has the argument's structure, shapes and dtypes. That of a :class:`Module` is a
    dict by dotted name, without its frozen parameters. That in ``z = x + iy`` is ``L_x + i L_y``.
    """
    return _Gradient(f, "grad", argnums, has_aux, mode, chunk)


@liftable
def value_and_grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    mode: Mode = "reverse",
    chunk: int | None = None,
) -> Callable[..., Any]:
    """Like :func:`grad`, but returns (value, gradient), or ((value, aux), gradient)."""
    return _Gradient(f, "value_and_grad", argnums, has_aux, mode, chunk)


def jacobian(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    mode: Mode | Literal["auto"] = "auto",
    chunk: int | None = None,
) -> Callable[..., Any]:
    """The Jacobian: for each leaf of the result, a tree like the argument's gradient.

    A block has the shape of the result followed by that of the argument. ``chunk`` is the number
    of columns (forward) or rows (reverse) to a pass; "auto" takes the mode with fewer passes.
    The argument or the result may be complex, but not both.
    """
    return _Jacobian(f, "jacobian", argnums, has_aux, mode, chunk)


def hessian(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    mode: Mode | Literal["auto"] = "auto",
    chunk: int | None = None,
) -> Callable[..., Any]:
    """The Jacobian, in ``mode``, of the reverse-mode Jacobian."""
    inner = _Jacobian(f, "hessian", argnums, has_aux, "reverse", None)
    return _Hessian(inner, "hessian", argnums, has_aux, mode, chunk)


@liftable
@recovering
def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False
) -> tuple[Any, ...]:
    """``f(*primals)`` and its derivative in the direction ``tangents``, by dual numbers.

    Returns (result, tangent), and then aux with ``has_aux``.
    """
    require_callable(f, "jvp")
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise ArgumentError(
            "jvp takes a tuple of primals and a tuple of tangents", "write jvp(f, (x,), (v,))"
        )
    inputs = flat_inputs(tuple(primals), "the primal")
    seeds = inputs.seeds(tangents, "the tangent")
    with at(place_for(inputs.values, f)):
        run, results = passes.forward_pass(lambda xs: _with_aux(f(*xs), has_aux), inputs, seeds)
    tangent = run.outputs.derivative(results)
    result = run.commit()
    return (result, tangent, run.aux) if has_aux else (result, tangent)


@recovering
def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``f(*primals)`` and its pullback, and then aux with ``has_aux``.

    The pullback maps a cotangent of the result to a tuple with one cotangent for each primal. It
    may be called any number of times.
    """
    require_callable(f, "vjp")
    inputs = flat_inputs(primals, "the primal")
    place = place_for(inputs.values, f)
    with at(place):
        run, pull = passes.reverse_pass(lambda args: _with_aux(f(*args), has_aux), inputs)

    @recovering
    def pullback(cotangent: Any) -> tuple[Any, ...]:
        with at(place):
            return inputs.gradient(pull(run.outputs.seeds(cotangent, "the cotangent")))

    result = run.commit()
    return (result, pullback, run.aux) if has_aux else (result, pullback)


@recovering
def hvp(f: Callable[..., Any], x: Any, v: Any) -> Any:
    """The Hessian of a scalar function at ``x`` times ``v``, without forming the Hessian."""
    return jvp(grad(f), (x,), (v,))[1]
