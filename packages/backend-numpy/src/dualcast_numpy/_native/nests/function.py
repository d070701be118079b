"""Writes a nest as ``status nest(table, buffers, thread, registers, crew)``.

A body of few small tasks is inlined. Any other is a script, which the function hands to the
driver after it has put the body's cursors into the driver's registers.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Collection, Sequence

from dualcast.extend import Atom, Var, kernel, nest, routine
from dualcast_numpy._native import operations
from dualcast_numpy._native.builder import (
    I1,
    I64,
    PTR,
    VOID,
    Builder,
    Passes,
    Type,
    Value,
    Variable,
    constant,
    int64,
)
from dualcast_numpy._native.driver import NestWord
from dualcast_numpy._native.inlining import are_worth_inlining, write_inlined
from dualcast_numpy._native.nests.escapes import PYTHON, Escapes, PythonWord
from dualcast_numpy._native.runtime import Status, data, stop_if_cancelled, stop_unless_done
from dualcast_numpy._native.steps import ENDLESS, NativeNest, Step, tasks_in, work_of
from dualcast_numpy._native.tile import stored

#: In the units of ``Kernel.cost``, where one is an operation on one lane of a vector.
_WORK_OF_A_STATEMENT, _WORK_BETWEEN_POLLS = 8, 1 << 29
#: A loop that does less than this in all leaves polling to the loops around it.
_WORTH_POLLING = 1 << 24
#: The most statements in an optimised function; and in one whose statements run only a few times.
_MOST_OPTIMISED, _MOST_UNREPEATED, _FEW_REPEATS = 50_000, 1000, 8
#: In bytes. What seems larger is a row of a tape.
_LARGEST_LOCAL = 128
_DOUBLE = Type("double")


def native_nest(step: routine.Nest, bodies: Sequence[list[Step]], escapes: Escapes) -> NativeNest:
    """The step, whose bodies are already lowered, as one function."""
    runs = {s.body: times for s, times in nest.walk(step.code) if isinstance(s, nest.Run)}
    inlined = {i for i, times in runs.items() if are_worth_inlining(bodies[i], times)}
    cursors = {cursor.array for cursor in step.cursors}
    tasks = [task for i in sorted(inlined) for task in tasks_in(bodies[i])]
    fixed = {at.array: routine.Address(at.array) for task in tasks for at in task.buffers}
    arrays = {PYTHON: routine.Address(PYTHON), **dict(step.arrays)}
    arrays |= {array: at for array, at in fixed.items() if array not in cursors}
    scripts = [i for i in runs if i not in inlined]

    writer = _Writer(step, list(arrays), bodies, scripts, escapes)
    writer.block(step.code)
    writer.b.ret(Status.DONE)
    b = Builder(I64, PTR, PTR, PTR, PTR, PTR)
    table, buffers, *others = b.parameters
    pointers = [data(b, buffers, i) for i in range(len(arrays))]
    b.ret(b.call_apart(writer.b.finish(), table, *others, unaliased=pointers))
    is_endless = any(isinstance(s, nest.While) for s, _ in nest.walk(step.code))
    passes = _passes_for(step.code)
    escapes.stack_bytes = max(escapes.stack_bytes, _stack_bytes(step.code, arrays, passes))
    return NativeNest(
        b.finish()._replace(passes=passes),
        writer.sizes,
        ENDLESS if is_endless else writer.total_work(step.code),
        tuple(arrays.values()),
        step.cursors,
        [bodies[i] for i in scripts],
    )


def _passes_for(code: nest.Block) -> Passes:
    """LLVM's time grows faster than a function, which is repaid only if loops repeat its code."""
    statements, times = zip(*nest.walk(code)) if code else ((), ())
    if len(times) > _MOST_OPTIMISED or _MOST_UNREPEATED < len(times) > sum(times) // _FEW_REPEATS:
        return Passes.NONE
    has_products = any(isinstance(s, kernel.Compute) and s.op == "muladd" for s in statements)
    return Passes.PACKING if has_products else Passes.ALL


def _stack_bytes(code: nest.Block, given: Collection[Var], passes: Passes) -> int:
    """An estimate of its frame: the local arrays that cannot be registers, and spilled values."""
    statements = [s for s, _ in nest.walk(code)]
    addressed = {
        element.array
        for s in statements
        for element in nest.elements(s)
        if isinstance(element.offset, Var) or not isinstance(s, (nest.Read, nest.Write))
    }
    sizes = [math.prod(x.shape) * x.dtype.itemsize for x in addressed if x not in given]
    return sum(min(size, _LARGEST_LOCAL) for size in sizes) + len(statements) * (1 if passes else 8)


class _Writer:
    """Each array has a variable for its pointer, which ``Swap`` and ``Reserve`` change."""

    def __init__(
        self,
        step: routine.Nest,
        arrays: Sequence[Var],
        bodies: Sequence[list[Step]],
        scripts: Sequence[int],
        escapes: Escapes,
    ) -> None:
        self.b = b = Builder(I64, *[PTR] * (4 + len(arrays)))
        self.table, self.thread, self.driver_registers, self.crew, *pointers = b.parameters
        self.bodies, self.scripts, self.escapes = bodies, scripts, escapes
        self.given, self.python = dict(zip(arrays, pointers)), pointers[0]
        self.cursors = {cursor.array: i for i, cursor in enumerate(step.cursors)}
        self.registers: dict[Var, Value] = {}
        self.sizes: list[int] = []
        self.pointers: dict[Var, Variable] = {}
        self.words: dict[int, Value] = {}
        self.capacities: dict[Var, Variable] = {}
        #: The user's line of the innermost ``while`` loop.
        self.where = ""
        self.fuel = b.variable(int64(_WORK_BETWEEN_POLLS))
        for s, _ in nest.walk(step.code):
            if isinstance(s, nest.Swap):
                self.pointers |= {x: b.variable(self.given[x]) for x in s if x not in self.pointers}
            elif isinstance(s, nest.Reserve) and s.arrays[0] not in self.capacities:
                self.capacities[s.arrays[0]] = b.variable(int64(0))
                self.pointers |= {x: b.variable(Value(PTR, "null")) for x in s.arrays}

    def value(self, atom: Atom) -> Value:
        return self.registers[atom] if isinstance(atom, Var) else operations.literal(atom, 0)

    def address(self, element: nest.Element) -> Value:
        array, kind = element.array, stored(element.array.dtype)
        if array in self.pointers:
            start = self.b.get(self.pointers[array])
        elif (start := self.given.get(array)) is None:  # type: ignore[assignment]
            start = self.given[array] = self.b.stack(Type(kind), math.prod(array.shape))
        if not isinstance(element.offset, Var) and not element.offset:
            return start
        return self.b.emit(
            PTR, f"getelementptr inbounds {kind}, {start}, {self.value(element.offset)}"
        )

    def block(self, block: nest.Block) -> None:
        for statement in block:
            getattr(self, f"_{type(statement).__name__.lower()}")(statement)

    def _compute(self, s: kernel.Compute) -> None:
        b, args = self.b, [*map(self.value, s.args)]
        if s.op != "libm":
            self.registers[s.out] = operations.compute(b, s, args)
            return
        wide = [b.cast("fpext", arg, _DOUBLE) for arg in args]
        pure = "nobuiltin nounwind willreturn memory(none)"  # nothing here reads errno
        result = b.call(s.function, _DOUBLE, *wide, attributes=pure)
        self.registers[s.out] = b.cast("fptrunc", result, args[0].type)

    def _size(self, s: nest.Size) -> None:
        position = len(NestWord) + len(self.scripts) + len(self.sizes)
        self.registers[s.out] = self.b.load_word(self.table, position)
        self.sizes.append(s.value)

    def _read(self, s: nest.Read) -> None:
        value = self.b.load(Type(stored(s.out.dtype)), self.address(s.source))
        self.registers[s.out] = self.b.compare("ne", value, 0) if s.out.dtype.kind == "b" else value

    def _write(self, s: nest.Write) -> None:
        value = self.b.cast("zext", self.value(s.value), Type(stored(s.value.dtype)))
        self.b.store(value, self.address(s.target))

    def _copy(self, s: nest.Copy) -> None:
        size, ends = int64(s.size * s.target.array.dtype.itemsize), (s.target, s.source)
        self.b.call("llvm.memcpy.p0.p0.i64", VOID, *map(self.address, ends), size, constant(I1, 0))

    def _swap(self, s: nest.Swap) -> None:
        variables = [self.pointers[array] for array in s]
        for variable, pointer in zip(variables[::-1], [*map(self.b.get, variables)]):
            self.b.set(variable, pointer)

    def _if(self, s: nest.If) -> None:
        b, condition = self.b, self.value(s.condition)
        if s.otherwise:
            b.either(
                condition, lambda: self.block(s.then), lambda: self.block(s.otherwise), even=True
            )
            return
        with b.when(condition, rare=any(isinstance(x, (nest.Fail, nest.Escape)) for x in s.then)):
            self.block(s.then)

    def _for(self, s: nest.For) -> None:
        b, trips = self.b, self.value(s.trips)
        with b.when(b.compare("sgt", trips, 0)):
            if not self.polls(s):
                with b.count(0, trips) as self.registers[s.counter]:
                    self.block(s.body)
                return
            # It polls between runs of trips, so that LLVM can still vectorise those.
            work = min(self.unpolled_work(s.body) + 1, _WORTH_POLLING)
            with b.count(0, trips, _WORTH_POLLING // work) as start:
                stop = b.least(b.add(start, _WORTH_POLLING // work), trips)
                with b.count(start, stop) as self.registers[s.counter]:
                    self.block(s.body)
                self.poll(b.mul(b.sub(stop, start), work))

    def _while(self, s: nest.While) -> None:
        outer, self.where = self.where, s.where or self.where
        with self.b.forever() as end:
            self.block(s.head)
            self.b.leave_unless(self.value(s.test), end)
            self.block(s.body)
            self.poll(min(self.unpolled_work(s.head + s.body) + 1, _WORK_BETWEEN_POLLS))
        self.where = outer

    def _fail(self, s: nest.Fail) -> None:
        self.b.return_if(constant(I1, 1), Status.FAILED)

    def _run(self, s: nest.Run) -> None:
        b, cursors = self.b, {array: self.address(element) for array, element in s.cursors}
        if s.body not in self.scripts:
            write_inlined(b, self.bodies[s.body], ChainMap(cursors, self.given), self.thread)
            return
        first = b.offset(self.driver_registers, "ptr", b.load_word(self.table, NestWord.CURSORS))
        for array, pointer in cursors.items():
            b.store(pointer, b.offset(first, "ptr", self.cursors[array]))
        distance = b.load_word(self.table, len(NestWord) + self.scripts.index(s.body))
        args = b.offset(self.table, "i64", distance), self.driver_registers, self.thread, self.crew
        follow = b.load_pointer(self.table, NestWord.FOLLOW)
        stop_unless_done(b, b.call_pointer(follow, I64, *args, int64(0)))

    def _escape(self, s: nest.Escape) -> None:
        self.call_python(self.escapes.add(s), [*map(self.address, nest.elements(s))])

    def _reserve(self, s: nest.Reserve) -> None:
        b, capacity = self.b, self.capacities[s.arrays[0]]
        with b.when(b.compare("sgt", self.value(s.rows), b.get(capacity)), rare=True):
            variables = [capacity, *(self.pointers[array] for array in s.arrays)]
            words = self.call_python(
                self.escapes.add(s), [self.value(s.rows), *map(b.get, variables)]
            )
            for i, variable in enumerate(variables, 2):
                b.set(variable, b.load(variable.type, b.word(words, i)))

    def call_python(self, number: int, values: Sequence[Value]) -> Value:
        b = self.b
        if len(values) not in self.words:  # shared, since a thread's stack may be small
            self.words[len(values)] = b.stack(I64, 1 + len(values))
        b.store_words(words := self.words[len(values)], [int64(number), *values])
        function = b.load_pointer(self.python, PythonWord.FUNCTION)
        escape = b.load_pointer(self.table, NestWord.ESCAPE)
        stop_unless_done(b, b.call_pointer(escape, I64, function, words))
        return words

    def poll(self, work: Value | int) -> None:
        """All loops burn one supply of fuel, so that short inner ones count too."""
        b = self.b
        b.set(self.fuel, left := b.sub(b.get(self.fuel), work))
        with b.when(b.compare("slt", left, 0), rare=True):
            b.set(self.fuel, int64(_WORK_BETWEEN_POLLS))
            line = int64(self.escapes.line_number(self.where))
            b.store(line, b.word(self.python, PythonWord.LINE))
            stop_if_cancelled(b, self.thread)
            b.store(int64(0), b.word(self.python, PythonWord.LINE))

    def polls(self, s: nest.Statement) -> bool:
        if isinstance(s, nest.For):
            return (
                isinstance(s.trips, Var) or s.estimate * self.unpolled_work(s.body) > _WORTH_POLLING
            )
        return isinstance(s, nest.While)

    def own_work(self, s: nest.Statement) -> int:
        if isinstance(s, nest.Run):
            return sum(map(work_of, self.bodies[s.body]))
        return s.size if isinstance(s, nest.Copy) else _WORK_OF_A_STATEMENT

    def unpolled_work(self, block: nest.Block) -> int:
        total = sum(map(self.own_work, block))
        for s in block:
            if isinstance(s, nest.If):
                total += max(map(self.unpolled_work, (s.then, s.otherwise)))
            elif isinstance(s, nest.For) and not self.polls(s):
                total += s.estimate * self.unpolled_work(s.body)
        return total

    def total_work(self, block: nest.Block) -> int:
        return sum(self.own_work(s) * times for s, times in nest.walk(block))
