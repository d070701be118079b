"""Calls. Python functions are inlined, and anything else must be on a list of what is pure."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Mapping
from typing import Any

from dualcast._base.bytecode.decode import decode
from dualcast._base.libraries import module_of, package_of
from dualcast._base.wrapper import Liftable, LiftAs
from dualcast._engine import placement
from dualcast._engine.state import undo_log
from dualcast._numpy import namespace
from dualcast._python.interpreter import nested_transforms, pure_functions, results
from dualcast._python.interpreter.machine import Machine
from dualcast._python.operations import objects
from dualcast._python.values import attributes, prelude, sequences
from dualcast._python.values.attributes import holds
from dualcast._python.values.context import LiftContext
from dualcast._python.values.kinds import is_python
from dualcast._python.values.models import (
    MISSING,
    UNBOUND,
    CannotLift,
    Closure,
    Dict,
    Generator,
    Item,
    Method,
    OneShotIterator,
    OuterClosureCell,
    Outside,
    PendingCall,
    UsedFlag,
    describe,
    is_number,
)
from dualcast._python.values.states import PathState, merged

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
#: The modules whose functions wrap another, and add nothing that a kernel needs.
_DECORATORS = namespace.__name__, placement.__name__, undo_log.__name__


def dispatch(machine: Machine, state: PathState, call: PendingCall) -> Item:
    """One step of a call: its result, another call, or the list of its outcomes."""
    function, args, kwargs = call
    if isinstance(function, Method):
        return PendingCall(function.function, (function.receiver, *args), kwargs)
    if isinstance(function, Closure):
        return _inline(machine, state, function, call)
    if isinstance(function, types.FunctionType):  # one of the prelude's, which never change
        return PendingCall(Outside(function, None), args, kwargs)
    if isinstance(function, nested_transforms.TransformedFunction):
        return nested_transforms.call_transformed(machine, state, call)
    if not isinstance(function, Outside):
        return pure_functions.call_builtin(machine, state, call)
    if holds(function, types.FunctionType):
        return _call_function(machine, state, call)
    return _call_object(machine, state, call)


def _lift_as(function: Any, _: None) -> LiftAs | None:
    """How one of dualcast's own functions asks to be treated."""
    default = "unwrapped" if module_of(function) in _DECORATORS else None
    return vars(function).get("_lift_as", default)


def _call_function(machine: Machine, state: PathState, call: PendingCall) -> Item:
    cx, function = machine.cx, call.function
    if function.object is prelude.fold:
        return _fold(machine, state, call)
    if function.object in pure_functions.INTRINSICS:
        return pure_functions.INTRINSICS[function.object](cx, *call.args)
    package = package_of(function.object)
    # functools.wraps copies the marks, so they count only on the library's own code.
    how = cx.reads.read(function, _lift_as) if package == "dualcast" and function.register else None
    if how == "transform":
        return nested_transforms.call_transform(machine, state, call)
    if how == "broadcast":
        return _broadcast(machine, state, PendingCall(call.args[0], call.args[1:]))
    if how == "unwrapped":
        return call._replace(function=cx.reads.read(function, getattr, "__wrapped__"))
    if package in ("numpy", "scipy"):
        return pure_functions.call_builtin(machine, state, call)
    code = function.object.__code__
    cells = tuple([OuterClosureCell(function, name) for name in code.co_freevars])
    return _inline(machine, state, Closure(code, function, cells, MISSING, MISSING), call)


def _call_object(machine: Machine, state: PathState, call: PendingCall) -> Item:
    cx, (function, args, kwargs) = machine.cx, call
    kind = type(function.object)

    def part(name: str) -> Item:
        return cx.reads.read(function, getattr, name)

    if kind is types.MethodType:
        return PendingCall(part("__func__"), (part("__self__"), *args), kwargs)
    if kind is functools.partial:
        keywords = {**objects.as_dict(cx, part("keywords")), **kwargs}
        return PendingCall(part("func"), (*sequences.items_of(cx, part("args")), *args), keywords)
    if issubclass(kind, Liftable):
        if kind._lift_as == "hook":
            return nested_transforms.call_hook(machine, state, call)
        inner = PendingCall(part("_function"), args, kwargs)
        return _broadcast(machine, state, inner) if kind._lift_as == "broadcast" else inner
    method = attributes.special_method(cx, function, "__call__")
    if method is not None:
        return PendingCall(method, args, kwargs)
    if package_of(kind) == "numpy":
        return pure_functions.call_builtin(machine, state, call)
    raise CannotLift(f"it calls {describe(function)}")


def _broadcast(machine: Machine, state: PathState, call: PendingCall) -> list[PathState]:
    """A broadcast over single numbers is a call, with its result made a NumPy scalar."""
    cx = machine.cx
    given = [sequences.unboxed(cx, arg) for arg in (*call.args, *call.kwargs.values())]
    if any(sequences.is_sequence(arg) for arg in given):
        raise CannotLift("it broadcasts over a whole array")
    dtypes = [x.dtype for x in given if is_number(x) and not is_python(x)]
    floats = results.float_dtype(dtypes) if dtypes else cx.float_dtype
    return merged(cx, results.promoted(cx, machine.call(state, call), floats))


def _fold(machine: Machine, state: PathState, call: PendingCall) -> Item:
    step, total, iterable = call.args
    source = objects.iterable(machine.cx, iterable)
    if isinstance(source, Generator):
        return machine.enter(state, source.code, source.owner, [*source.variables, total], step)
    variables = [step, total, source, UNBOUND]
    return machine.enter(state, prelude.fold.__code__, call.function, variables)


def _inline(machine: Machine, state: PathState, function: Closure, call: PendingCall) -> Item:
    code = function.code
    if code.co_flags & _ASYNC:
        raise CannotLift("it calls an async function")
    variables = _bound_arguments(machine.cx, function, call.args, call.kwargs)
    count = len(decode(code).names) - len(variables) - len(function.closure)
    variables += [UNBOUND] * count + list(function.closure)
    if code.co_flags & inspect.CO_GENERATOR:
        return OneShotIterator(Generator(code, function.owner, tuple(variables)), UsedFlag())
    return machine.enter(state, code, function.owner, variables)


def _bound_arguments(
    cx: LiftContext, function: Closure, args: tuple[Item, ...], kwargs: Mapping[str, Item]
) -> list[Item]:
    code, extra = function.code, dict(kwargs)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    variables = list(args[: code.co_argcount])
    repeated = extra.keys() & names[code.co_posonlyargcount : len(variables)]
    for position in range(len(variables), len(names)):
        given = position >= code.co_posonlyargcount and names[position] in extra
        variables.append(extra.pop(names[position]) if given else _default(cx, function, position))
    surplus = args[code.co_argcount :]
    if code.co_flags & inspect.CO_VARARGS:
        variables, surplus = [*variables, surplus], ()
    if code.co_flags & inspect.CO_VARKEYWORDS:
        variables, extra = [*variables, Dict(tuple(extra), tuple(extra.values()))], {}
    if surplus or extra or repeated:
        raise CannotLift(f"{code.co_qualname} is given arguments that it does not take")
    return variables


def _default(cx: LiftContext, function: Closure, position: int) -> Item:
    code, name = function.code, function.code.co_varnames[position]
    positional = position < code.co_argcount
    defaults = function.defaults if positional else function.keyword_defaults
    if defaults is MISSING:
        defaults = cx.reads.read(
            function.owner, getattr, "__defaults__" if positional else "__kwdefaults__"
        )
    if defaults is not None and positional:
        index = position - code.co_argcount + sequences.length(cx, defaults)
        if index >= 0:
            return sequences.item_at(cx, defaults, index)
    elif defaults is not None and name in (named := objects.as_dict(cx, defaults)):
        return named[name]
    raise CannotLift(f"{code.co_qualname} is not given its argument {name!r}")
