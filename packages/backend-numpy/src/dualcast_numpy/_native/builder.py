"""Writes LLVM IR as text, which is quicker to make than llvmlite's objects, and easy to hash."""

from __future__ import annotations

import contextlib
import enum
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple


class Type(NamedTuple):
    """A scalar type, or a vector of them."""

    element: str
    lanes: int = 0

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def suffix(self) -> str:
        """The type as it is spelt in the names of intrinsics."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return f"v{self.lanes}{element}" if self.lanes else element

    @property
    def bytes(self) -> int:
        bits = {"float": 32, "double": 64, "ptr": 64}.get(self.element) or int(self.element[1:])
        return -(-bits * (self.lanes or 1) // 8)

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


class Value(NamedTuple):
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Variable(NamedTuple):
    """A stack slot, which LLVM promotes to registers."""

    type: Type
    address: Value


I1, I32, I64, PTR, VOID = Type("i1"), Type("i32"), Type("i64"), Type("ptr"), Type("void")


def constant(kind: Type, text: object) -> Value:
    """A number, on every lane if the type has lanes."""
    return Value(kind, f"splat ({kind.element} {text})" if kind.lanes else str(text))


#: The alignment of a masked access. LLVM 22 drops this operand, but older versions need it.
UNALIGNED = constant(I32, 1)


def int64(number: int) -> Value:
    return constant(I64, int(number))  # which may be a member of an enum


def vector(element: str, numbers: Sequence[int]) -> Value:
    items = ", ".join(f"{element} {number}" for number in numbers)
    return Value(Type(element, len(numbers)), f"<{items}>")


def zero(kind: Type) -> Value:
    return Value(kind, "zeroinitializer")


class Passes(enum.IntEnum):
    """How much of LLVM's optimiser a function is worth."""

    #: Nor any effort in generating code, whose time then grows no faster than the function.
    NONE = 0
    #: A kernel has explicit vectors, and needs little but register allocation.
    FEW = 1
    ALL = 2
    #: Also packs scalars into vectors. That doubles the speed of small matrix products, and makes
    #: other scalar code up to half as slow again, by the shuffles that it adds.
    PACKING = 3


class IRFunction(NamedTuple):
    """The text of a function that has no name yet, and of the declarations that it needs."""

    returns: str
    rest: str
    declarations: tuple[str, ...]
    #: The bytes that it uses of its thread's scratch memory.
    scratch: int = 0
    passes: Passes = Passes.FEW


def module(functions: dict[str, IRFunction]) -> str:
    declarations = sorted({line for f in functions.values() for line in f.declarations})
    definitions = [f"define {f.returns} @{name}{f.rest}" for name, f in functions.items()]
    metadata = [
        '!0 = !{!"branch_weights", i32 100, i32 1}',
        "!1 = !{i32 1}",
        '!2 = !{!"branch_weights", i32 1, i32 2000}',
    ]
    return "\n".join([*declarations, *definitions, *metadata])


class Builder:
    """Builds one function. An ``int`` operand takes the type of the other operand."""

    def __init__(self, returns: Type, *parameters: Type) -> None:
        self.returns = returns
        self.parameters = [Value(kind, f"%arg{i}") for i, kind in enumerate(parameters)]
        #: The text, in sections, any of which can still be added to.
        self._sections: list[list[str]] = [[]]
        self._lines = self._sections[0]
        self._entry = self.bookmark()
        self._declarations: set[str] = set()
        self._count = 0
        self.scratch = 0

    def finish(self) -> IRFunction:
        body = "\n".join(line for section in self._sections for line in section)
        rest = f"({', '.join(map(str, self.parameters))}) nounwind {{\n{body}\n}}"
        return IRFunction(str(self.returns), rest, tuple(sorted(self._declarations)), self.scratch)

    def bookmark(self) -> list[str]:
        """The current point of the function, for :meth:`at`."""
        section, self._lines = self._lines, []
        self._sections.append(self._lines)
        return section

    @contextlib.contextmanager
    def at(self, bookmark: list[str]) -> Iterator[None]:
        """Put what is built here at an earlier point. It must not branch."""
        lines, self._lines = self._lines, bookmark
        yield
        self._lines = lines

    def at_entry(self) -> contextlib.AbstractContextManager[None]:
        return self.at(self._entry)

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def emit(self, kind: Type, text: str) -> Value:
        name = self.fresh("%v")
        self._lines.append(f"  {name} = {text}")
        return Value(kind, name)

    def binary(self, op: str, a: Value, b: Value | int) -> Value:
        return self.emit(a.type, f"{op} {a}, {_like(a, b).name}")

    def add(self, a: Value, b: Value | int) -> Value:
        return self.binary("add", a, b)

    def sub(self, a: Value, b: Value | int) -> Value:
        return self.binary("sub", a, b)

    def mul(self, a: Value, b: Value | int) -> Value:
        return self.binary("mul", a, b)

    def least(self, a: Value, b: Value | int) -> Value:
        return self.intrinsic("smin", a, b)

    def compare(self, predicate: str, a: Value, b: Value | int) -> Value:
        op = "fcmp" if a.type.element in ("float", "double") else "icmp"
        return self.emit(a.type.of("i1"), f"{op} {predicate} {a}, {_like(a, b).name}")

    def select(self, condition: Value, a: Value, b: Value | int) -> Value:
        return self.emit(a.type, f"select {condition}, {a}, {_like(a, b)}")

    def cast(self, op: str, value: Value, kind: Type) -> Value:
        return value if value.type == kind else self.emit(kind, f"{op} {value} to {kind}")

    def call(self, name: str, returns: Type, *args: Value, attributes: str = "") -> Value:
        kinds = ", ".join(str(arg.type) for arg in args)
        self._declarations.add(f"declare {returns} @{name}({kinds})")
        return self.call_own(name, returns, *args, attributes=attributes)

    def call_own(self, name: str, returns: Type, *args: Value, attributes: str = "") -> Value:
        """Call a function that the module already defines or declares."""
        return self.call_pointer(Value(PTR, f"@{name}"), returns, *args, attributes=attributes)

    def call_pointer(
        self, callee: Value, returns: Type, *args: Value, attributes: str = ""
    ) -> Value:
        text = f"call {returns} {callee.name}({', '.join(map(str, args))}) {attributes}"
        if returns != VOID:
            return self.emit(returns, text)
        self.do(text)
        return Value(VOID, "")

    def inline(self, function: IRFunction, *args: Value) -> Value:
        """Call a function, whose code LLVM will copy to here. It may use all the scratch."""
        return self._call_internal(function, "alwaysinline", args)

    def call_apart(self, function: IRFunction, *args: Value, unaliased: Sequence[Value]) -> Value:
        """Call a function whose last arguments point to memory that it reaches in no other way."""
        header, body = function.rest.split("\n", 1)
        parameters = header.split(", ")
        parameters[len(args) :] = [p.replace("ptr", "ptr noalias") for p in parameters[len(args) :]]
        marked = function._replace(rest=f"{', '.join(parameters)}\n{body}")
        return self._call_internal(marked, "noinline", [*args, *unaliased])

    def _call_internal(self, function: IRFunction, attribute: str, args: Sequence[Value]) -> Value:
        name = f"internal{hashlib.sha256(function.rest.encode()).hexdigest()[:32]}"
        definition = f"define internal {function.returns} @{name}{function.rest}"
        definition = definition.replace("nounwind", f"nounwind {attribute}", 1)
        self._declarations.update((*function.declarations, definition))
        self.scratch = max(self.scratch, function.scratch)
        return self.call_own(name, Type(function.returns), *args)

    def intrinsic(self, name: str, first: Value, *rest: Value | int) -> Value:
        """Call an intrinsic that is overloaded on the type of its first operand and result."""
        args = [_like(first, arg) for arg in rest]
        return self.call(f"llvm.{name}.{first.type.suffix}", first.type, first, *args)

    def splat(self, value: Value, lanes: int) -> Value:
        kind = Type(value.type.element, lanes)
        first = self.emit(kind, f"insertelement {kind} poison, {value}, i32 0")
        return self.shuffle(first, [0] * lanes)

    def shuffle(self, value: Value, picks: Sequence[int], second: Value | None = None) -> Value:
        """The picked lanes of ``value``, followed by those of ``second`` or by zeros."""
        text = f"shufflevector {value}, {second or zero(value.type)}, {vector('i32', picks)}"
        return self.emit(Type(value.type.element, len(picks)), text)

    def first(self, value: Value) -> Value:
        return self.emit(Type(value.type.element), f"extractelement {value}, i32 0")

    def any(self, mask: Value) -> Value:
        return self.compare("ne", self.cast("bitcast", mask, Type(f"i{mask.type.lanes}")), 0)

    def offset(self, pointer: Value, element: str, count: Value | int) -> Value:
        """The pointer, or with a vector of counts the pointers, that many elements further."""
        step = int64(count) if isinstance(count, int) else count
        return self.emit(step.type.of("ptr"), f"getelementptr {element}, {pointer}, {step}")

    def load(self, kind: Type, pointer: Value, mask: Value | None = None) -> Value:
        """Lanes outside the mask are zero, and their memory is not touched."""
        if mask is None:
            return self.emit(kind, f"load {kind}, {pointer}, align 1")
        name = f"llvm.masked.load.{kind.suffix}.p0"
        return self.call(name, kind, pointer, UNALIGNED, mask, zero(kind))

    def store(self, value: Value, pointer: Value, mask: Value | None = None) -> None:
        if mask is None:
            self.do(f"store {value}, {pointer}, align 1")
        else:
            name = f"llvm.masked.store.{value.type.suffix}.p0"
            self.call(name, VOID, value, pointer, UNALIGNED, mask)

    def word(self, words: Value, index: int) -> Value:
        """The address of a field in a record of 64-bit words, which hold integers or pointers."""
        return self.offset(words, "i64", index)

    def load_word(self, words: Value, index: int) -> Value:
        return self.load(I64, self.word(words, index))

    def load_pointer(self, words: Value, index: int) -> Value:
        return self.load(PTR, self.word(words, index))

    def store_words(self, words: Value, values: Sequence[Value], start: int = 0) -> None:
        for index, value in enumerate(values, start):
            self.store(value, self.word(words, index))

    def stream(self, value: Value, pointer: Value, alignment: int) -> None:
        """A non-temporal store, which bypasses the caches."""
        self.do(f"store {value}, {pointer}, align {alignment}, !nontemporal !1")

    def stack_of(self, kind: Type, count: Value) -> Value:
        """Stack memory whose size is known only at run time. Do not use it in a loop."""
        return self.emit(PTR, f"alloca {kind}, {count}")

    def stack(self, kind: Type, count: int = 1) -> Value:
        with self.at_entry():
            return self.emit(PTR, f"alloca {kind}, i32 {count}")

    def stack_words(self, values: Sequence[Value]) -> Value:
        words = self.stack(I64, len(values))
        self.store_words(words, values)
        return words

    def variable(self, initial: Value) -> Variable:
        variable = Variable(initial.type, self.stack(initial.type))
        self.set(variable, initial)
        return variable

    def get(self, variable: Variable) -> Value:
        return self.emit(variable.type, f"load {variable.type}, {variable.address}")

    def set(self, variable: Variable, value: Value) -> None:
        self.do(f"store {value}, {variable.address}")

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Value, if_true: str, if_false: str, weights: str = "") -> None:
        self.do(f"br {condition}, label %{if_true}, label %{if_false}{weights}")

    def leave_unless(self, condition: Value, label: str) -> None:
        rest = self.fresh("on")
        self.branch(condition, rest, label)
        self.start(rest)

    def ret(self, value: Value | int) -> None:
        self.do(f"ret {constant(self.returns, value) if isinstance(value, int) else value}")

    def return_if(self, condition: Value, value: Value | int) -> None:
        stop, rest = self.fresh("stop"), self.fresh("on")
        self.branch(condition, stop, rest)
        self.start(stop)
        self.ret(value)
        self.start(rest)

    @contextlib.contextmanager
    def when(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        """An ``if``. A ``rare`` body is marked cold, so registers are spilled only inside it."""
        end, body = self.fresh("endif"), self.fresh("on")
        self.branch(condition, body, end, ", !prof !2" if rare else "")
        self.start(body)
        yield
        self.jump(end)
        self.start(end)

    def either(
        self,
        condition: Value,
        usual: Callable[[], None],
        rare: Callable[[], None],
        *,
        even: bool = False,
    ) -> None:
        """An ``if`` with an ``else``, which is seldom taken unless the odds are ``even``."""
        labels, end = (self.fresh("usual"), self.fresh("rare")), self.fresh("endif")
        self.branch(condition, *labels, "" if even else ", !prof !0")
        for label, build in zip(labels, (usual, rare)):
            self.start(label)
            build()
            self.jump(end)
        self.start(end)

    @contextlib.contextmanager
    def forever(self) -> Iterator[str]:
        """A loop that is left by a jump to the label that this gives."""
        top, end = self.fresh("loop"), self.fresh("done")
        self.jump(top)
        self.start(top)
        yield end
        self.jump(top)
        self.start(end)

    @contextlib.contextmanager
    def count(self, start: Value | int, stop: Value, step: Value | int = 1) -> Iterator[Value]:
        """A loop over ``range(start, stop, step)``, which must not be empty."""
        counter = self.variable(_like(stop, start))
        top, end = self.fresh("loop"), self.fresh("done")
        self.jump(top)
        self.start(top)
        index = self.get(counter)
        yield index
        self.set(counter, self.binary("add nsw", index, step))
        self.branch(self.compare("slt", self.get(counter), stop), top, end)
        self.start(end)


def _like(model: Value, operand: Value | int) -> Value:
    if not isinstance(operand, int):
        return operand
    floating = model.type.element in ("float", "double")
    return constant(model.type, float(operand) if floating else operand)
