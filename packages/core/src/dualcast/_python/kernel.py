"""From a Python function to a kernel, through a cache."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from dualcast._base.errors import describe_line, user_line
from dualcast._base.lists import compact, pick
from dualcast._base.trees import Structure, flatten
from dualcast._base.types import ArrayType, DType, Value, is_complex, is_inexact, type_of
from dualcast._checks.strict.operations import is_strict
from dualcast._engine.boundary import is_array, is_weak, lower
from dualcast._engine.complex_pairs import flat_parts, parts, regrouped, width
from dualcast._engine.levels import Tracer, bind
from dualcast._engine.ops.higher_order import map_
from dualcast._ir.caches import OwnedCache
from dualcast._ir.dead_code import without_dead_code
from dualcast._ir.graph import Graph, Var
from dualcast._python.interpreter import calls, loops, results
from dualcast._python.interpreter.instructions import BlockRunner
from dualcast._python.interpreter.machine import UNEXPECTED, Machine
from dualcast._python.interpreter.nested_transforms import TransformBridge
from dualcast._python.values.context import LiftContext, MergedTooMuch
from dualcast._python.values.failures import FailureReport
from dualcast._python.values.kinds import value_of
from dualcast._python.values.level import KernelLevel
from dualcast._python.values.models import CannotLift, Number, PendingCall
from dualcast._python.values.paths import ALWAYS
from dualcast._python.values.reads import LoggedRead, Reads, replay_reads
from dualcast._python.values.states import CallFrame, PathState, merged

_MOST_FUNCTIONS, _MOST_VARIANTS = 1024, 32


class _Lifter(Machine):
    dispatch = calls.dispatch
    run_loop = loops.run_loop

    def run_block(self, frame: CallFrame, state: PathState, /) -> list[PathState]:
        return BlockRunner(self, frame, state).run()


class _Part(NamedTuple):
    """The real or imaginary part of the complex value that a logged read gives."""

    register: int
    position: int


class LiftedKernel(NamedTuple):
    """A lifted function. Its graph takes tables, then captured numbers, then the elements."""

    graph: Graph
    tables: int
    #: For each input but the elements: the register that it is read from, or else the value.
    sources: tuple[int | _Part | Value, ...]
    structure: Structure
    report: FailureReport | None
    #: The types of the results. The graph has two outputs for a complex one.
    types: tuple[ArrayType, ...]

    def apply(self, *operands: Value) -> list[Value]:
        outs = bind(map_, flat_parts(operands), {"kernel": self.graph, "tables": self.tables})
        return regrouped(outs, self.types)


class CachedLift(NamedTuple):
    """The outcome of a lift, and the reads that it depends on."""

    steps: Sequence[LoggedRead]
    outcome: LiftedKernel | CannotLift
    #: The ids of the objects that it is specialised on by identity.
    owners: frozenset[int]


class BoundKernel(NamedTuple):
    """A kernel with the values that its function captures now."""

    kernel: LiftedKernel
    captured: list[Value]


_cache: OwnedCache[CachedLift] = OwnedCache()


def lift(
    function: Any, args: Sequence[Any], dtypes: tuple[DType | None, ...], names: tuple[str, ...]
) -> BoundKernel | CannotLift:
    """The kernel that calls a function on elements, or the reason why there is none.

    Args:
        args: its arguments. Those that have a dtype are elements, and are not looked at.
        names: the keywords of the last arguments.
    """
    root = function, *args
    # Under strict, the kernel of a library's function has the line of its caller.
    key = _family(function), dtypes, names, is_strict.get() and user_line()
    for lifting in _cache.get(key, ()):
        found = replay_reads(lifting.steps, root)
        if found is not None:
            return _bound(lifting.outcome, found)
    lifting, keep = _lift(root, dtypes, names)
    if keep:
        _cache.make_way_for(lifting.owners)
        _cache.add(key, lifting, _MOST_FUNCTIONS, _MOST_VARIANTS)
    if isinstance(lifting.outcome, CannotLift):
        return lifting.outcome
    found = replay_reads(lifting.steps, root)
    if found is None:
        return CannotLift("something that it reads changed while it was being lifted")
    return _bound(lifting.outcome, found)


def _family(function: Any) -> int:
    """A coarse cache key. The logged reads tell apart the functions that share one."""
    kind = type(function)
    if kind is FunctionType:
        return id(function.__code__)
    if kind is MethodType or kind is functools.partial:
        return _family(function.__func__ if kind is MethodType else function.func)
    return id(function if kind in (np.ufunc, BuiltinFunctionType, type) else kind)


def _bound(outcome: LiftedKernel | CannotLift, found: list[Any]) -> BoundKernel | CannotLift:
    if isinstance(outcome, CannotLift):
        return outcome
    return BoundKernel(outcome, [_captured(source, found) for source in outcome.sources])


def _captured(source: int | _Part | Value, found: list[Any]) -> Value:
    if type(source) is _Part:
        return parts(lower(found[source.register]))[source.position]
    return lower(found[source]) if type(source) is int else source


def _lift(
    root: tuple[Any, ...],
    dtypes: tuple[DType | None, ...],
    names: tuple[str, ...],
    careful: bool = False,
) -> tuple[CachedLift, bool]:
    """A fresh lift, and whether it may be kept."""
    level = KernelLevel()
    reads = Reads(root, level)
    cx = LiftContext(level, reads, results.float_dtype(compact(dtypes)), careful)
    try:
        with level, np.errstate(all="ignore"):
            kernel = _build(cx, level, dtypes, names)
    except MergedTooMuch:
        return _lift(root, dtypes, names, True)
    except RecursionError:
        refused = CannotLift("its calls or branches nest too deeply", _definition(root[0]))
        return CachedLift(reads.steps, refused, frozenset()), False
    except CannotLift as refusal:
        # A copy, since the traceback holds the user's objects.
        copy = CannotLift(refusal.reason, refusal.where or _definition(root[0]))
        return CachedLift(reads.steps, copy, frozenset(reads.fixed)), refusal.__cause__ is None
    keep = not any(isinstance(source, Tracer) for source in kernel.sources)
    return CachedLift(reads.steps, kernel, frozenset(reads.fixed)), keep


def _definition(function: Any) -> str | None:
    code = getattr(function, "__code__", None)
    return describe_line(code.co_filename, code.co_firstlineno) if code else None


def _build(
    cx: LiftContext, level: KernelLevel, dtypes: tuple[DType | None, ...], names: tuple[str, ...]
) -> LiftedKernel:
    elements = {i: level.input(ArrayType((), d)) for i, d in enumerate(dtypes, 1) if d is not None}
    function, *args = [
        Number(elements[i]) if i in elements else cx.reads.read(cx.reads.root, operator.getitem, i)
        for i in range(len(dtypes) + 1)
    ]
    count = len(args) - len(names)
    call = PendingCall(function, tuple(args[:count]), dict(zip(names, args[count:])))
    try:
        outcomes = _Lifter(cx).call(PathState(ALWAYS, 0, [], [], {}), call)
    except UNEXPECTED as error:
        raise CannotLift(f"it cannot be traced: {error}") from error
    # A missing result is reported at the function's definition.
    code = getattr(cx.reads.root.object[0], "__code__", None)
    cx.location = code and (code, code.co_firstlineno)
    for outcome in outcomes:
        outcome.nonlocals = {}
    states = merged(cx, results.promoted(cx, outcomes, cx.float_dtype))
    numbers, structure = results.result_leaves(states, cx.float_dtype)
    report = results.emit_check(cx, list(elements.values()))
    outs = [value_of(cx, x) for x in numbers]
    graph, constants = level.finish(outs)
    graph = without_dead_code(graph)
    sources: dict[Var, Any] = {
        part.var: _Part(register, position) if is_complex(value) else register
        for register, value in cx.reads.operands.items()
        for position, part in enumerate(flat_parts([value]))
    }
    sources.update(zip(graph.inputs[len(level.inputs) :], constants))
    captured = [var for var in pick(graph.inputs, graph.used_inputs()) if var in sources]
    captured.sort(key=lambda var: not var.shape)
    inputs = [*captured, *graph.inputs[: width(elements.values())]]
    graph = Graph(inputs, graph.nodes, graph.outputs)
    tables = sum(1 for var in captured if var.shape)
    origins = tuple([sources[var] for var in captured])
    return LiftedKernel(graph, tables, origins, structure, report, tuple(map(type_of, outs)))


def lift_call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], handled: bool = False
) -> Any:
    """Call a scalar function by lifting it, so that its branches and ``math`` work on any handles.

    Nothing is cached. Raises :class:`CannotLift`.

    Args:
        handled: the caller has a ``try`` or a ``with``, which cannot catch a kernel's exceptions.
    """
    arrays = [leaf for leaf in flatten((args, dict(kwargs)))[0] if is_array(leaf)]
    strong = [leaf for leaf in arrays if not is_weak(leaf) and is_inexact(leaf)]
    precision = results.float_dtype([leaf.dtype for leaf in strong or arrays])

    def attempt(careful: bool) -> Any:
        level = KernelLevel()  # never entered: the call gets a level of its own
        cx = LiftContext(level, Reads(None, None), precision, careful)
        cx.handled = handled
        with np.errstate(all="ignore"):
            return TransformBridge(_Lifter(cx), {}).call(function, *args, **kwargs)

    try:
        return attempt(careful=False)
    except MergedTooMuch:
        return attempt(careful=True)
