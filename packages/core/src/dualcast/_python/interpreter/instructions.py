"""What each decoded instruction does to a state."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dualcast._base.bytecode.decode import PortableInstruction
from dualcast._base.libraries import top_package
from dualcast._base.types import Value
from dualcast._engine.ops.scalar import invert
from dualcast._python.interpreter import pure_functions
from dualcast._python.interpreter.branch_marks import mark_branch, mark_flag, mark_steering
from dualcast._python.interpreter.machine import Machine
from dualcast._python.operations import classes, objects
from dualcast._python.values import attributes, prelude, sequences
from dualcast._python.values.kinds import number
from dualcast._python.values.models import (
    MISSING,
    NULL,
    UNBOUND,
    CannotLift,
    Closure,
    Dict,
    Item,
    List,
    LocalClosureCell,
    LoopCursor,
    OuterClosureCell,
    Outside,
    PendingCall,
    Raisable,
    SliceObject,
    describe,
    not_too_large,
)
from dualcast._python.values.paths import NEVER
from dualcast._python.values.states import CallFrame, PathState

#: The states that a block ends in, or None if it goes on.
Next = list[PathState] | None

_MATCH_THEMSELVES = bool, int, float, str, tuple, list


def _joined(*parts: str) -> str:
    return "".join(parts)


def _loaded_module(_: Any, name: str) -> Any:
    return sys.modules.get(name, MISSING)


class BlockRunner:
    """Runs one state through a basic block. Each public method but ``run`` is an instruction."""

    row: PortableInstruction

    def __init__(self, machine: Machine, frame: CallFrame, state: PathState) -> None:
        self.machine, self.cx, self.frame, self.state = machine, machine.cx, frame, state
        self.stack = state.stack

    def run(self) -> list[PathState]:
        state, program = self.state, self.frame.program
        while True:
            self.row = program.instructions[state.index]
            state.index += 1
            self.cx.path = state.path
            if self.frame.users:
                self.cx.location = program.code, self.row.line
            try:
                ended: Next = getattr(self, self.row.op)(self.row.arg)
            except CannotLift:
                self._raise_without_message()
                raise
            if ended is not None:
                return ended
            if state.index in program.targets:
                return [state]

    def _raise_without_message(self) -> None:
        """Code that only prepares an exception need not be lifted, if its class can be seen.

        Python runs that code when the element is replayed. This is also what lets an ``assert``
        fuse after pytest has rewritten it.
        """
        rows = self.frame.program.on_the_way_to_raise(self.state.index - 1)
        read = functools.partial(self.cx.reads.read, self.frame.owner, attributes.global_variable)
        named = [read(row.arg) for row in rows if row.op == "load_global"]
        named += [row.arg for row in rows if row.op == "constant"]
        kinds = {x for x in named if isinstance(x, type) and issubclass(x, BaseException)}
        if len(kinds) == 1 and self.frame.users:
            self.cx.path = self.state.path
            self.cx.throw(kinds.pop())

    def _push(self, result: Item) -> Next:
        """Push a result. If it is a call, each outcome goes on as a state of its own."""
        if not isinstance(result, PendingCall):
            self.stack.append(result)
            return None
        outcomes = self.machine.call(self.state, result)
        states = [self._resumed(outcome) for outcome in outcomes]
        for state, outcome in zip(states, outcomes):
            state.stack += outcome.stack
        return states

    def _resumed(self, outcome: PathState) -> PathState:
        state = self.state.moved(outcome.path, self.state.index)
        state.nonlocals = dict(outcome.nonlocals)
        return state

    def _fork(self, jumps: Value) -> tuple[list[PathState], list[PathState]]:
        """The state that goes on and the one that jumps, each if any element does."""
        paths, state = self.cx.scope.paths, self.state
        assert self.row.target is not None
        jumping = paths.when(jumps)
        sides = (paths.negated(jumping), state.index), (jumping, self.row.target)
        reached = [(paths.both(state.path, side), index) for side, index in sides]
        stay, go = [[state.moved(*side)] if side[0] is not NEVER else [] for side in reached]
        return stay, go

    def _items(self, iterable: Item) -> tuple[Item, ...]:
        return pure_functions.all_items(self.machine, self.state, iterable)

    def unsupported(self, action: str) -> Next:
        raise CannotLift(f"it {action}")

    # The stack and the variables

    def constant(self, value: Any) -> None:
        if isinstance(value, slice):
            value = SliceObject((value.start, value.stop, value.step))
        if isinstance(value, frozenset):  # which can only be searched or looped over
            value = Dict(tuple(value), (None,) * len(value))
        self.stack.append(value)

    def null(self, _: None) -> None:
        self.stack.append(NULL)

    def pop(self, _: None) -> None:
        self.stack.pop()

    def copy(self, depth: int) -> None:
        self.stack.append(self.stack[-depth])

    def swap(self, depth: int) -> None:
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    def _bound(self, item: Item, slot: int) -> Item:
        if item is UNBOUND:
            name = self.frame.program.names[slot]
            message = f"cannot access variable {name!r} where it is not associated with a value"
            free = name in self.frame.program.code.co_freevars
            self.cx.throw(NameError if free else UnboundLocalError, message)
        return item

    def load(self, slot: int) -> None:
        self.stack.append(self._bound(self.state.variables[slot], slot))

    def load_and_clear(self, slot: int) -> None:
        self.stack.append(self.state.variables[slot])
        self.state.variables[slot] = UNBOUND

    def store(self, slot: int) -> None:
        self.state.variables[slot] = item = self.stack.pop()
        mark_flag(self.machine, self.state.index, item)

    def delete(self, slot: int) -> None:
        self._bound(self.state.variables[slot], slot)
        self.state.variables[slot] = UNBOUND

    def make_cell(self, slot: int) -> None:
        cell = LocalClosureCell()
        self.state.nonlocals[cell] = self.state.variables[slot]
        self.state.variables[slot] = cell

    def load_cell(self, slot: int) -> None:
        cell = self.state.variables[slot]
        if isinstance(cell, OuterClosureCell):
            item = self.cx.reads.read(cell.function, attributes.free_variable, cell.name)
        else:
            item = self.state.nonlocals[cell]
        self.stack.append(self._bound(item, slot))

    def store_cell(self, slot: int) -> None:
        cell = self.state.variables[slot]
        if isinstance(cell, OuterClosureCell):
            raise CannotLift(f"it assigns to the nonlocal {cell.name!r}")
        if cell.frozen:
            raise CannotLift("it assigns to a variable that a running generator reads")
        self.state.nonlocals[cell] = self.stack.pop()

    def load_global(self, name: str) -> None:
        item = self.cx.reads.read(self.frame.owner, attributes.global_variable, name)
        if item is MISSING and self.frame.users:
            self.cx.throw(NameError, f"name {name!r} is not defined")
        self.stack.append(item)

    def import_module(self, name: str) -> None:
        level, names = self.state.pop(2)
        modules = [name, name if names else top_package(name)]
        found = [self.cx.reads.read(self.cx.reads.root, _loaded_module, m) for m in modules]
        if level or found[0] is MISSING:
            raise CannotLift(f"it imports {name or 'from its package'}")
        self.stack.append(found[1])

    # Operators

    def attribute(self, name: str) -> Next:
        return self._push(attributes.attribute(self.cx, self.stack.pop(), name))

    def subscript(self, _: None) -> Next:
        return self._push(objects.subscript(self.cx, *self.state.pop(2)))

    def unary(self, symbol: str) -> Next:
        return self._push(objects.unary(self.cx, symbol, self.stack.pop()))

    def binary(self, symbol: str) -> Next:
        return self._push(objects.binary(self.cx, symbol, *self.state.pop(2)))

    def compare(self, symbol: str) -> Next:
        return self._push(objects.compare(self.cx, symbol, *self.state.pop(2)))

    def truth(self, _: None) -> Next:
        return self._push(objects.as_bool(self.cx, self.stack.pop()))

    def logical_not(self, _: None) -> Next:
        return self._push(number(invert(objects.truth(self.cx, self.stack.pop())), python=True))

    def identical(self, negated: int) -> Next:
        self.stack.append(objects.identical(self.cx, *self.state.pop(2)))
        return self.logical_not(None) if negated else None

    def contains(self, negated: int) -> Next:
        item, container = self.state.pop(2)
        return self._push(objects.contains(self.cx, container, item, bool(negated)))

    def match_class(self, count: int) -> None:
        subject, kind, names = self.state.pop(3)
        if names or count > (kind in _MATCH_THEMSELVES) or not isinstance(kind, type):
            raise CannotLift("it matches the attributes of a class")
        matches = classes.is_instance(self.cx, subject, kind)
        self.stack.append((subject,) * count if matches else None)

    def match_sequence(self, _: None) -> None:
        subject = self.stack[-1]
        matches = classes.is_instance(self.cx, subject, (tuple, list, range))
        if isinstance(subject, Outside) and not matches:
            raise CannotLift(f"it matches {describe(subject)} with a sequence")
        self.stack.append(matches)

    # Containers and strings

    def build_tuple(self, count: int) -> Next:
        return self._push(not_too_large(tuple(self.state.pop(count))))

    def build_list(self, count: int) -> Next:
        return self._push(not_too_large(List(tuple(self.state.pop(count)))))

    def build_slice(self, count: int) -> Next:
        return self._push(SliceObject(tuple(self.state.pop(count))))

    def _dict(self, keys: Sequence[Item], values: Sequence[Item]) -> Next:
        if not all(map(objects.is_plain_key, keys)) or len(set(keys)) < len(keys):
            raise CannotLift("it makes a dict whose keys are not distinct constants")
        return self._push(Dict(tuple(keys), tuple(values)))

    def build_dict(self, count: int) -> Next:
        items = self.state.pop(2 * count)
        return self._dict(items[::2], items[1::2])

    def build_dict_from_keys(self, count: int) -> Next:
        keys = self.stack.pop()
        return self._dict(keys, self.state.pop(count))

    def dict_merge(self, _: int) -> Next:
        first, second = [objects.as_dict(self.cx, item) for item in self.state.pop(2)]
        return self._dict([*first, *second], [*first.values(), *second.values()])

    def list_append(self, depth: int) -> None:
        item = self.stack.pop()
        self.stack[-depth] = List((*self.stack[-depth].items, item))

    def list_extend(self, depth: int) -> None:
        items = self._items(self.stack.pop())
        self.stack[-depth] = List(self.stack[-depth].items + items)

    def list_to_tuple(self, _: None) -> Next:
        return self._push(self.stack.pop().items)

    def unpack(self, count: int) -> None:
        items = self._items(self.stack.pop())
        if len(items) != count:
            amount = "too many" if len(items) > count else "not enough"
            self.cx.throw(ValueError, f"{amount} values to unpack (expected {count})")
        self.stack += reversed(items)

    def unpack_starred(self, counts: tuple[int, int]) -> None:
        items = self._items(self.stack.pop())
        start, after = counts
        stop = len(items) - after
        if stop < start:
            self.cx.throw(ValueError, "not enough values to unpack")
        self.stack += reversed([*items[:start], List(items[start:stop]), *items[stop:]])

    def convert_text(self, conversion: Callable[[Any], str]) -> Next:
        return self._push(objects.text(conversion, self.state.pop(1)))

    def format(self, _: None) -> Next:
        return self._push(self.cx.folded(objects.text, format, self.state.pop(2)))

    def build_text(self, count: int) -> Next:
        return self._push(objects.text(_joined, self.state.pop(count)))

    # Control flow

    def jump(self, _: None) -> Next:
        return self._fork(np.True_)[1]

    def branch(self, when: bool) -> Next:
        truth = objects.truth(self.cx, self.stack.pop())
        mark_branch(self.machine, self.frame, self.state.index, truth)
        stay, go = self._fork(truth if when else invert(truth))
        return stay + go

    def iterate(self, _: None) -> Next:
        sequence = pure_functions.as_sequence(self.machine, self.state, self.stack.pop())
        return self._push(sequence if isinstance(sequence, LoopCursor) else LoopCursor(sequence))

    def advance(self, _: None) -> Next:
        cursor = self.stack.pop()
        stay, go = self._fork(invert(sequences.has_more(self.cx, cursor)))
        for state in stay:
            self.cx.path = state.path
            item = sequences.item_at(self.cx, cursor.sequence, cursor.position)
            state.stack += sequences.advanced(cursor), item
        return stay + go

    def _returned(self, state: PathState, result: Item) -> PathState:
        outer = self.frame.outer_nonlocals
        kept = state.closed_over([result, *outer]) if len(state.nonlocals) > len(outer) else outer
        cells = {cell: item for cell, item in state.nonlocals.items() if cell in kept}
        return PathState(state.path, self.frame.program.end, [], [result], cells)

    def leave(self, _: None) -> Next:
        result = self.stack.pop() if self.frame.step is None else self.state.variables[-1]
        return [self._returned(self.state, result)]

    def produce(self, _: None) -> Next:
        step = PendingCall(self.frame.step, (self.state.variables[-1], self.stack.pop()))
        states = []
        for outcome in self.machine.call(self.state, step):
            state, total = self._resumed(outcome), outcome.stack[0]
            state.variables[-1] = total
            state.stack.append(None)
            states.append(self._returned(state, total) if total is prelude.STOP else state)
        return states

    def throw(self, count: int) -> Next:
        error = self.state.pop(count)[0] if count else None
        if isinstance(error, type) and issubclass(error, BaseException):
            error = Raisable(error, ())
        if not isinstance(error, Raisable):
            raise CannotLift(f"it raises {describe(error)}")
        self.cx.throw(error.kind, *error.args)

    # Functions

    def make_function(self, _: None) -> Next:
        return self._push(Closure(self.stack.pop(), self.frame.owner))

    def set_function_part(self, name: str | None) -> Next:
        part, function = self.state.pop(2)
        return self._push(dataclasses.replace(function, **{name: part}) if name else function)

    def _call(self, args: Sequence[Item], kwargs: Mapping[str, Item]) -> Next:
        function, *receiver = [item for item in self.state.pop(2) if item is not NULL]
        if function is super and not args:
            args = self._arguments_of_super()
        outcomes = self._push(PendingCall(function, (*receiver, *args), kwargs))
        mark_steering(self.machine, self.frame, self.state.index, function, args, outcomes or [])
        return outcomes

    def _arguments_of_super(self) -> list[Item]:
        names = self.frame.program.names
        if "__class__" not in names:
            raise CannotLift("it calls super() outside a method")
        self.load_cell(names.index("__class__"))
        first = self.state.variables[0]
        instance = self.state.nonlocals[first] if isinstance(first, LocalClosureCell) else first
        return [self.stack.pop(), instance]

    def call(self, count: int) -> Next:
        return self._call(self.state.pop(count), {})

    def call_with_names(self, count: int) -> Next:
        names = self.stack.pop()
        kwargs = dict(zip(names, self.state.pop(len(names))))
        return self._call(self.state.pop(count - len(names)), kwargs)

    def call_unpacked(self, _: None) -> Next:
        args, kwargs = self.state.pop(2)
        named = {} if kwargs is NULL else objects.as_dict(self.cx, kwargs)
        return self._call(self._items(args), named)
