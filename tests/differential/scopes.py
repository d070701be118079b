"""Writes the body of one random function, and runs each line on NumPy to learn its shapes."""

import copy
import math
from typing import NamedTuple

import numpy as np

from differential import steps
from differential.scalars import scalar_body

#: What NumPy raises for a step that does not suit its operands.
UNSUITABLE = (ValueError, IndexError, TypeError, AttributeError, ZeroDivisionError)
DERIVATIVES = [
    "slopes.by_grad({})",
    "slopes.by_grad({})",
    "slopes.by_grad({})",
    'slopes.by_grad({}, mode="forward")',
    'slopes.by_grad({}, mode="forward", chunk=7)',
    "slopes.by_jvp({})",
    "slopes.by_vjp({})",
    "slopes.by_jacobian({})",
    'slopes.by_jacobian({}, mode="reverse", chunk=3)',
    'slopes.by_jacobian({}, mode="forward", chunk=16)',
]


class Function(NamedTuple):
    """A transformed function, as it was first called."""

    name: str
    args: list
    pattern: str
    scope: "Scope"
    orders: int


class Scope:
    """A function that is being written. Names are unique, so all scopes share their ``values``.

    Args:
        program: gives the choices that hold for all of it.
        eager: whether values are known here, so that Python may branch on them.
        writes: whether cells may be written.
        orders: how many more derivatives may be taken inside.
    """

    def __init__(self, program, parameters, *, eager, writes, orders):
        self.program, self.rng, self.values = program, program.rng, program.values
        self.eager, self.writes, self.orders, self.depth = eager, writes, orders, 0
        self.names, self.lines, self.unused, self.writable = list(parameters), [], [], []
        self.functions = []
        #: Which numbers lanes draw once they have parted ways is not specified, so there none do.
        self.in_lanes, self.draws = "vmap" in program.transforms, True
        self.name, self.length, self.const = program.name, program.length, program.const

    def inner(self, samples, *, staged=True):
        """The scope of a function in this one, and the names of its parameters."""
        parameters = [self.name("p") for _ in samples]
        self.values.update(zip(parameters, samples))
        scope = copy.copy(self)
        scope.names, scope.lines, scope.writable = [*self.names, *parameters], [], []
        scope.unused, scope.depth = list(parameters), self.depth + 1
        scope.eager = self.eager and not staged
        return scope, parameters

    def branch(self, a):
        """The same for a function of ``a`` that runs only if the values say so."""
        scope, parameters = self.inner([self.values[a]])
        scope.draws = self.draws and not self.in_lanes
        return scope, parameters

    # Operands

    def number(self):
        return f"{self.rng.uniform(-0.8, 0.8):.3f}7"

    def pick(self, kinds="f", rank=0):
        """A variable, and most often a recent one."""
        values = self.values
        names = [n for n in self.names if values[n].dtype.kind in kinds and values[n].ndim >= rank]
        name = self.rng.choices(names, [1.5**i for i in range(len(names))])[0]
        self.unused = [other for other in self.unused if other != name]
        return name

    def within(self, name, shape):
        """An expression of a variable that broadcasts to a shape."""
        own = self.values[name].shape
        extra = max(len(own) - len(shape), 0)
        wrong = tuple(-i for i, (n, m) in enumerate(zip(own[::-1], shape[::-1]), 1) if 1 != n != m)
        if wrong and self.rng.random() < 0.4:
            return f"np.resize({name}, {shape})"
        text = f"{name}.mean({wrong}, keepdims=True)" if wrong else name
        return f"{text}.mean({tuple(range(extra))})" if extra else text

    def shaped(self, shape):
        """An expression of floats in exactly this shape."""
        fitting = [n for n in self.names if (self.values[n].shape, self.kind(n)) == (shape, "f")]
        if fitting and self.rng.random() < 0.7:
            return self.rng.choice(fitting)
        if self.rng.random() < 0.2:
            return self.const(shape)
        return f"({self.within(self.pick(), shape)} * {self.const(shape)})"

    def kind(self, name):
        return self.values[name].dtype.kind

    def gathered(self, like):
        """A bounded expression of a variable's type, to which all unused values contribute."""
        value, text = self.values[like], like
        for name in self.unused:
            text += f" + {self.within(name, value.shape)}" if name != like else ""
        self.unused = []
        return self.cast(f"np.{self.rng.choice(['tanh', 'arctan'])}({text})", value.dtype)

    def cast(self, text, dtype):
        return text if self.evaluated(text).dtype == dtype else f"({text}).astype(np.{dtype})"

    # Lines

    def evaluated(self, text):
        with self.values["dc"].no_commit():
            return eval(text, self.values)

    def run(self, *lines):
        exec("\n".join(lines), self.values)
        self.lines += lines

    def assign(self, text, pattern="{}"):
        """New variables for an expression's results, which ``pattern`` lays out."""
        names = [self.name("v") for _ in range(pattern.count("{}"))]
        self.run(f"{pattern.format(*names)} = {text}")
        for name in names:
            value = self.values[name]
            if not (0 < value.size <= self.program.most_elements and value.ndim <= 4):
                raise ValueError("too large, or empty")
            if not np.isfinite(value).all() or value.dtype == np.float16:
                raise ValueError("not a value that can be compared")
        self.names, self.unused = self.names + names, self.unused + names
        large = [name for name in names if np.abs(self.values[name] * 1.0).max() > 4]
        for name in large:  # finite differences need values of about 1
            self.names.remove(name)
            self.unused.remove(name)
            self.assign(f"np.arctan({name} / {math.ceil(np.abs(self.values[name]).max() / 2)})")
        return names

    def define(self, parameters, lines):
        name = self.name("g")
        self.run(f"def {name}({', '.join(parameters)}):", *[f"    {line}" for line in lines])
        return name

    def returning(self, *results):
        return [*self.lines, f"return {', '.join(results)}"]

    def grow(self, count):
        """Adds so many statements, of kinds that the program favours."""
        kinds = {
            kind: weight * 0.7 * 0.4**self.depth * (self.depth < 3) if kind in NESTING else weight
            for kind, weight in self.program.kinds.items()
        }
        while count:
            before = self.names[:], self.lines[:], self.unused[:], self.writable[:]
            functions = self.functions
            try:
                getattr(self, self.rng.choices(list(kinds), list(kinds.values()))[0])()
                count -= 1
            except UNSUITABLE:
                self.names, self.lines, self.unused, self.writable = before
                self.functions = functions
        return self

    def filled(self, table, a=None):
        return self.rng.choice(table).format_map(steps.Blanks(self, a or self.pick()))

    def require(self, condition):
        if not condition:
            raise ValueError("not allowed here")

    # Kinds of statement

    def elementwise(self):
        self.assign(self.filled(steps.ELEMENTWISE))

    def reduction(self):
        self.assign(self.filled(steps.REDUCTIONS))

    def passes(self):
        self.assign(self.filled(steps.PASSES, self.pick(rank=2)))

    def product(self):
        self.assign(self.filled(steps.PRODUCTS))

    def move(self):
        self.assign(self.filled(steps.MOVES + steps.VIEWS))

    def surface(self):
        self.assign(self.filled(steps.SURFACE))

    def library(self):
        self.assign(self.filled(steps.LIBRARY))

    def rule(self):
        self.assign(self.filled(steps.RULES))

    def draw(self):
        self.require(self.draws)
        self.assign(self.filled(steps.DRAWS))

    def python(self):
        self.require(self.eager)
        self.assign(self.filled(steps.EAGER))

    def precision(self):
        self.require(self.program.is_narrow)
        self.assign(f"{self.pick()}.astype(np.{self.rng.choice(['float32', 'float64'])})")

    def write(self):
        """An assignment into an array of this function's own, or into a view of one."""
        if not self.writable or self.rng.random() < 0.2:
            source = self.pick(rank=1)
            made = self.rng.choice(["dnp.copy({})", "dnp.copy({})", "dnp.zeros({}.shape)"])
            self.writable += self.assign(made.format(source))
        base = target = self.rng.choice(self.writable)
        if self.rng.random() < 0.5:
            (target,) = self.assign(self.filled(steps.VIEWS, base))
            self.require(np.shares_memory(self.values[target], self.values[base]))
            self.require(self.values[target].ndim)
            self.writable.append(target)
        self.run(self.filled(steps.WRITES, target))
        self.unused += [base] * (base not in self.unused)

    def cell(self):
        cell = f"model.{self.rng.choice('sssttp')}"
        reads = [f"np.sin({cell})", f"{cell}.value * {self.number()}"]
        (old,) = self.assign(self.rng.choice(reads))
        value = self.values[old]
        if self.writes and cell != "model.p" and self.rng.random() < 0.7:
            new = self.cast(
                f"np.tanh({old} + {self.within(self.pick(), value.shape)})", value.dtype
            )
            whole = not value.ndim or self.rng.random() < 0.7
            self.run(f"{cell}.value = {new}" if whole else f"{cell}[0] = {new}[-1]")
            if self.rng.random() < 0.5:
                self.assign(self.rng.choice(reads))

    def kernel(self):
        a, captured = self.pick(), self.pick()
        dtype = self.values[a].dtype
        args = [a, self.cast(steps.Blanks(self, a)["b"], dtype)][: self.rng.randint(1, 2)]
        self.require(self.values[captured].dtype == dtype)
        parameters, count = [self.name("e") for _ in args], self.rng.choice([1, 1, 2])
        lines = scalar_body(self, parameters, captured, count)
        strategy = self.rng.choice(["auto", "fused", "sequential"])
        if self.eager and self.writes and self.rng.random() < 0.2:
            lines.insert(0, f"model.t.value = model.t.value / 2 + {parameters[0]} / 4")
            self.require(self.evaluated("model.t.value").dtype == dtype)
            strategy = "auto"
        self.require(np.broadcast(*map(self.evaluated, args)).size <= self.program.most_calls)
        call = f"dc.broadcast({self.define(parameters, lines)}, {', '.join(args)}"
        self.assign(f"{call}, strategy={strategy!r})", ", ".join(["{}"] * count))

    def body(self):
        return self.grow(self.rng.choice([1, 1, 2, 3]))

    def results(self):
        """What a function returns: the values that nothing has used."""
        self.unused = self.unused or [self.pick()]
        if not any(self.kind(name) == "f" for name in self.unused):
            self.unused.append(self.names[0])
        return self.unused

    def call(self, transform, args, samples, *, extra=0, **changes):
        """Calls a transform of a new function."""
        scope, parameters = self.inner(samples, staged=changes.pop("staged", True))
        vars(scope).update(changes)
        results = scope.body().results()
        name = self.define(parameters, scope.returning(f"({', '.join(results)},)"))
        function, pattern = self.name("h"), "{}, " * (len(results) + extra)
        self.run(f"{function} = {transform.format(name)}")
        self.assign(f"{function}({', '.join(args)})", pattern)
        self.functions = [*self.functions, Function(function, args, pattern, scope, self.orders)]

    def again(self):
        """A second call: on other values, after what it captured has changed, or from within."""
        name, args, pattern, scope, orders = self.rng.choice(self.functions)
        self.require(scope.eager <= self.eager and scope.writes <= self.writes)
        self.require(scope.draws <= self.draws and scope.in_lanes >= self.in_lanes)
        self.require(orders <= self.orders)
        values = [self.values[arg] for arg in args]
        args = [self.cast(self.shaped(value.shape), value.dtype) for value in values]
        self.assign(f"{name}({', '.join(args)})", pattern)

    def no_commit(self):
        lines = ["with dc.no_commit():", "    return f(*args)"]
        transform = f"functools.partial({self.define(['f', '*args'], lines)}, {{}})"
        self.call(transform, *self.arguments(), staged=False)

    def arguments(self):
        names = [self.pick() for _ in range(self.rng.randint(1, 2))]
        return names, [self.values[name] for name in names]

    def jit(self):
        self.call("dc.jit({})", *self.arguments())

    def checkpoint(self):
        self.call("dc.checkpoint({})", *self.arguments())

    def derivative(self):
        self.require(self.orders)
        transform = self.rng.choice(self.program.derivatives)
        self.call(transform, *self.arguments(), extra=1, staged=False, orders=self.orders - 1)
        self.program.inner_order = 1

    def vmap(self):
        first, second = self.pick(rank=1), self.pick()
        axis = self.rng.randrange(self.values[first].ndim)
        size, shape = self.values[first].shape[axis], self.values[second].shape
        self.require(size <= self.program.most_steps)
        axes = (axis, shape.index(size) if size in shape and self.rng.random() < 0.7 else None)
        values = self.values[first], self.values[second]
        samples = [x if a is None else np.take(x, 0, a) for x, a in zip(values, axes)]
        writes = self.writes and self.program.writes_in_lanes
        transform = f"dc.vmap({{}}, {axes}, {self.rng.choice([0, 0, -1])})"
        self.call(transform, [first, second], samples, writes=writes, in_lanes=True)

    def cond(self):
        a, branches = self.pick(), []
        for _ in range(2):
            scope, (p,) = self.branch(a)
            result = scope.grow(self.rng.randint(not branches, 2)).gathered(p)
            branches.append(self.define([p], scope.returning(result)))
        self.rng.shuffle(branches)
        self.assign(
            f"dc.cond(np.mean({self.pick()}) > {self.number()}, {', '.join(branches)}, {a})"
        )

    def while_loop(self):
        a, count = self.pick(), self.name("i")
        scope, (p,) = self.branch(a)
        result = scope.body().gathered(p)
        name = self.define(["c"], [f"{count}, {p} = c", *scope.returning(f"{count} + 1", result)])
        limit = f"np.mean({self.pick()}) + {self.number()} + 0.5"
        test = f"lambda c: (c[0] < {self.rng.randint(1, 3)}) & (np.mean(c[1]) < {limit})"
        self.assign(f"dc.while_loop({test}, {name}, (0, {a}))[1]")

    def fold(self):
        """A scan whose carry starts as a Python number, and which may have no ``xs``."""
        xs = self.pick(rank=1)
        self.require(len(self.values[xs]) <= self.program.most_steps and not self.program.is_narrow)
        scope, (x,) = self.inner([self.values[xs][0]])
        result = f"np.sin(c + {scope.body().gathered(x)})"
        lines, rows = scope.returning(result, "None"), xs
        if self.rng.random() < 0.3:
            lines, rows = [f"{x} = {xs}[0]", *lines], f"length={self.rng.randint(1, 3)}"
        self.assign(f"dc.scan({self.define(['c', x], lines)}, 0.0, {rows})[0]")

    def recurrence(self):
        """A layer with a random cell. The compiler moves its products out of the loop."""
        rows, width, inputs = self.length(), self.length(), self.length()
        count = self.rng.randint(1, self.program.most_steps)
        shapes = (rows, width), (count, rows, inputs), (width, width), (inputs, width), (width,)
        init, xs, w, u, bias = [self.assign(self.shaped(shape))[0] for shape in shapes]
        scope, (h, x) = self.inner([self.values[init], self.values[xs][0]])
        scope.assign(f"{h} @ {w}{self.rng.choice(['', '.T'])} + {x} @ {u} + {bias}")
        y = self.rng.choice([h, f"{h} @ {w}", scope.grow(self.rng.randint(0, 2)).names[-1]])
        name = self.define([h, x], scope.returning(scope.gathered(h), y))
        self.assign(f"dc.scan({name}, {init}, {xs}{self.scan_options()})", "{}, {}")

    def scan_options(self):
        names = [name for name in ("reverse", "checkpoint") if self.rng.random() < 0.25]
        return "".join(f", {name}=True" for name in names)

    def scan(self):
        rng = self.rng
        inits, samples = self.arguments()
        xs = self.pick(rank=1)
        if samples[0].ndim and rng.random() < 0.15:
            xs = inits[0]
        elif rng.random() < 0.5:  # rows like the carry, as a recurrent layer has
            shape = (rng.randint(1, self.program.most_steps), *samples[0].shape)
            (xs,) = self.assign(self.shaped(shape))
        self.require(len(self.values[xs]) <= 2 * self.program.most_steps)
        scope, (*carries, x) = self.inner([*samples, self.values[xs][0]])
        if samples[0].ndim and rng.random() < 0.4:
            weights = self.shaped(samples[0].shape[-1:] * 2)
            scope.assign(f"{rng.choice([carries[0], x])} @ {self.assign(weights)[0]}")
        scope.body()
        y, new = scope.pick("fib"), [scope.gathered(carries[0])]
        for carry in carries[1:]:  # kept, summed up, or a function of the rest
            term = scope.within(scope.pick(), self.values[carry].shape)
            text = rng.choice([carry, f"{carry} + {term}", f"np.sin({carry} * {term})"])
            new.append(scope.cast(text, self.values[carry].dtype))
        lines = [f"{', '.join(carries)}, = c", *scope.returning(f"({', '.join(new)},)", y)]
        call = f"dc.scan({self.define(['c', x], lines)}, ({', '.join(inits)},), {xs}"
        self.assign(f"{call}{self.scan_options()})", f"({'{}, ' * len(inits)}), {{}}")


#: The kinds of statement that hold a function, and then the others, with their usual weights.
NESTING = {"scan": 3, "cond": 2, "while_loop": 1.5, "vmap": 2, "jit": 1, "checkpoint": 1.5}
NESTING |= {"derivative": 2, "no_commit": 0.5, "fold": 1, "recurrence": 0.5}
FLAT = {"elementwise": 5, "reduction": 3, "passes": 1, "product": 3, "move": 5, "surface": 2}
FLAT |= {"library": 0.5, "rule": 2, "draw": 1.5, "python": 1, "precision": 3, "write": 4}
FLAT |= {"cell": 3, "kernel": 2, "again": 5}
