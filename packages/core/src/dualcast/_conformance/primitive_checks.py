"""Checks calls of single primitives: all in one compiled program, and one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast._backend.places import at
from dualcast._base.types import Value
from dualcast._conformance.case import Array, Case, DeviceUnderTest, compare, require, shown
from dualcast._conformance.reference import expected_of
from dualcast._engine.boundary import as_result, lower
from dualcast._engine.ops.chain import Scalar
from dualcast._ir.primitive import Params, Primitive
from dualcast._transforms.jit.jit import jit


class PrimitiveCall(NamedTuple):
    """A primitive on its operands.

    An operand is a host array, which is uploaded; a NumPy scalar, which is a literal; or another
    call, whose result is made on the device beforehand, to give an array that is not dense.
    """

    primitive: Primitive
    args: tuple[Any, ...]
    params: Params

    def __str__(self) -> str:
        args = [f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else str(x) for x in self.args]
        params = [f"{name}={value}" for name, value in self.params.items()]
        return f"{self.primitive}({', '.join([*args, *params])})"

    def host_args(self) -> list[Array]:
        return [
            expected_of(x.primitive.name, x.host_args(), x.params).value
            if isinstance(x, PrimitiveCall)
            else x
            for x in self.args
        ]


def call(primitive: Primitive, *args: Any, **params: Any) -> PrimitiveCall:
    return PrimitiveCall(primitive, args, params)


def case_of(name: str, calls: Iterable[PrimitiveCall], quick: bool = False) -> Case:
    """The case that checks these calls. It needs the dtypes of their operands."""
    listed = list(calls)
    covers = [one.primitive.name for one in listed]
    return Case(name, lambda target: _CallChecker(target, listed).check(), quick, covers)


class _CallChecker:
    def __init__(self, target: DeviceUnderTest, calls: Sequence[PrimitiveCall]) -> None:
        self.target = target
        known = target.dtypes
        self.calls = [c for c in calls if "dtype" not in c.params or c.params["dtype"] in known]
        #: By the position of a call, what went wrong. One run reports every wrong operation.
        self.failures: dict[int, str] = {}
        #: For each distinct operand that is not a literal, its values on the host and the device.
        self.operands: dict[int, tuple[Array, Value]] = {}
        for one in self.calls:
            for arg, array in zip(one.args, one.host_args()):
                target.require(array.dtype)  # of literals too
                if not isinstance(arg, np.generic) and id(arg) not in self.operands:
                    self.operands[id(arg)] = array, self._upload(arg)

    def _upload(self, arg: Any) -> Value:
        if isinstance(arg, PrimitiveCall):
            return _apply(arg, [self._upload(inner) for inner in arg.args])
        return lower(self.target.put(arg))

    def check(self) -> None:
        for number, one in enumerate(self.calls):
            if self._is_a_library_call(one):
                self._try(number, self._check_alone, one)
        try:
            outs = self._compiled()
        except Exception as error:
            if not self.failures:  # a single call's failure is the more useful report
                names = ", ".join(dict.fromkeys(one.primitive.name for one in self.calls))
                error.add_note(f"in one compiled program of {names}")
                raise
            outs = []
        for number, (one, out) in enumerate(zip(self.calls, outs)):
            if number not in self.failures:
                self._try(number, self._check_result, one, out, f"compiled {one}")
        require(not self.failures, "\n".join(self.failures.values()))
        for array, value in self.operands.values():
            compare("after the calls, an operand", self.target.get(value), np.asarray(array))

    def _try(self, number: int, check: Callable[..., None], *args: Any) -> None:
        try:
            check(*args)
        except AssertionError as error:
            self.failures[number] = str(error)
        except Exception as error:
            self.failures[number] = f"{self.calls[number]} raised {type(error).__name__}: {error}"

    def _is_a_library_call(self, one: PrimitiveCall) -> bool:
        return self.target.eager_is_free or self.target.backend.op(one.primitive) is not None

    def _check_alone(self, one: PrimitiveCall) -> None:
        args = [x if isinstance(x, np.generic) else self.operands[id(x)][1] for x in one.args]
        with at(self.target.place):
            out = _apply(one, args)
        self._check_result(one, out, str(one))
        if not (one.primitive.is_view or one.primitive.name == "stop_gradient") and out.shape:
            memory = self.target.memory
            shared = any(np.shares_memory(memory(out), memory(x)) for x in args if x.shape)
            require(not shared, f"{one} gave a view of an operand, and not a new array")

    def _compiled(self) -> list[Any]:
        calls, keys = self.calls, list(self.operands)

        def program(*arrays: Any) -> list[Any]:
            values = dict(zip(keys, map(lower, arrays)))
            return [as_result(_apply(c, [values.get(id(x), x) for x in c.args])) for c in calls]

        arrays = [as_result(value, fresh=True) for _, value in self.operands.values()]
        return jit(program)(*arrays)

    def _check_result(self, one: PrimitiveCall, out: Any, what: str) -> None:
        args = one.host_args()
        value, allowed, signed = expected_of(one.primitive.name, args, one.params)
        found = self.target.get(out, what)

        def at_index(index: tuple[int, ...]) -> str:
            return f", for {', '.join(str(np.broadcast_to(x, value.shape)[index]) for x in args)}"

        elementwise = isinstance(one.primitive, Scalar)
        try:
            inputs = at_index if elementwise else None
            compare(what, found, value, allowed, signed_zeros=signed, inputs=inputs)
        except AssertionError as error:
            operands = [] if elementwise else [f"  operand: {shown(x)}" for x in args]
            raise AssertionError("\n".join([str(error), *operands])) from None
        if one.primitive.name == "matmul" and value.dtype.kind == "f":
            negative = (found == 0) & np.signbit(found)
            require(not negative.any(), f"{what} gave -0.0, which would hide a NaN in a gradient")


def _apply(one: PrimitiveCall, args: Sequence[Value]) -> Value:
    apply: Any = one.primitive
    return apply(*args, **one.params)
