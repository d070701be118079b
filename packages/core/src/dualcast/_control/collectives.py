"""Rules for ``all_sum``. It is linear and its own transpose, so its derivatives are sums too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast._backend.places import moved_to, on_host, place_of
from dualcast._base.lists import spread
from dualcast._base.types import ArrayType, Value, is_float
from dualcast._control.derived import filled
from dualcast._engine.boundary import as_result, is_weak, lower_argument
from dualcast._engine.complex_pairs import flat_parts, regrouped
from dualcast._engine.levels import bind
from dualcast._engine.ops.collective_rounds import once
from dualcast._engine.ops.higher_order import all_sum
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Vjp

HostArrays: TypeAlias = Sequence[np.ndarray[Any, Any]]
Exchange: TypeAlias = Callable[[HostArrays, int], HostArrays]


def sum_over_processes(arrays: Sequence[Any], exchange: Exchange) -> list[Any]:
    """Each array's sum over a group of processes, under any transform and on any device.

    The processes compute one function of all of their arguments. Forward mode moves the arguments
    of all of them at once, and reverse mode differentiates the sum of their results. Processes
    that run the same code call ``exchange`` equally often and in the same order, whatever their
    data: it is never called to learn a shape, dropped as unused, or repeated.

    Args:
        exchange: takes host arrays, which it must not change, and how many times they have been
            differentiated. It gives new arrays of the same types. Exchanges that compare equal
            share compiled code.
    """
    values = [lower_argument(array, "an operand of a sum over processes") for array in arrays]
    sums = regrouped(bind(all_sum, flat_parts(values), {"exchange": exchange, "order": 0}), values)
    return [as_result(total, is_weak(array), fresh=True) for total, array in zip(sums, arrays)]


def _derivatives(
    terms: Derivatives, primals: Sequence[Value], params: Params
) -> list[Value | None]:
    """Zeros are sent too, since the same term may be non-zero in another process."""
    floats = [is_float(x) for x in primals]
    higher = {**params, "order": params["order"] + 1}
    return spread(bind(all_sum, filled(terms, primals, floats), higher), floats)


@all_sum.define
class _AllSumRules(Primitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return list(types)

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        arrays = [np.asarray(on_host(arg)) for arg in args]
        sums = once(lambda: params["exchange"](arrays, params["order"]))
        return [moved_to(total[()], place_of([arg])) for total, arg in zip(sums, args, strict=True)]

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        return bind(all_sum, primals, params), _derivatives(tangents, primals, params)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        outs = bind(all_sum, primals, params)
        return outs, [*map(is_float, outs)], lambda cts: _derivatives(cts, outs, params)

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        return bind(all_sum, args, params), batched
