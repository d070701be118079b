"""A seeded generator of random scalar programs ``f(x, y, n)``: two floats and a small integer.

Every program ends: each ``while`` has a counter. Some raise, for some elements.
"""

import math
import random

import numpy as np

TABLE = np.array([0.5, -1.25, 2.0, 0.75, -0.3])
WEIGHTS = [0.2, -0.4, 0.9]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.helpers, self.names = [], [], 0
        self.floats, self.integers = [], []

    def pick(self, *options):
        """One of the options. Callables are evaluated only if picked."""
        option = self.random.choice(options)
        return option() if callable(option) else option

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def constant(self):
        return repr(self.pick(round(self.random.uniform(-2, 2), 3), self.random.randint(0, 3)))

    def integer(self, depth=1):
        name = self.pick(*self.integers)
        if depth == 0:
            return self.pick(name, name, str(self.random.randint(0, 4)))
        return self.pick(
            name,
            lambda: f"({name} {self.pick('+', '-', '*')} {self.integer(0)})",
            lambda: f"({name} {self.pick('//', '%')} {self.random.randint(2, 4)})",
            lambda: f"({name} if {self.condition(0)} else {self.integer(0)})",
            lambda: f"{self.pick('int', 'round', 'math.floor')}(2.7 * math.sin({self.number(0)}))",
            lambda: f"{self.pick('min', 'max')}({name}, {self.integer(0)})",
        )

    def number(self, depth=2):
        if depth == 0:
            return self.pick(*self.floats * 3, lambda: f"({self.constant()})", "SCALE")

        def inner():
            return self.number(self.random.randrange(depth))

        smooth = ("math.sin", "math.cos", "math.tanh", "math.atan", "math.erf", "np.sin", "abs")
        return self.pick(
            *[lambda: f"({inner()} {self.pick('+', '-', '*')} {inner()})"] * 4,
            *[lambda: f"{self.pick(*smooth)}({inner()})"] * 3,
            lambda: f"({inner()} / (1.5 + {inner()} ** 2))",
            lambda: f"math.{self.pick('sqrt', 'log')}(0.5 + abs({inner()}))",
            lambda: f"math.{self.pick('sqrt', 'log')}(2.1 + {inner()})",
            lambda: f"math.exp(-abs({inner()}))",
            *[lambda: f"({inner()} if {self.condition(depth - 1)} else {inner()})"] * 2,
            lambda: f"{self.pick('min', 'max')}({inner()}, {inner()})",
            lambda: f"(0.7 * {inner()} * ({self.integer()} % 5))",
            lambda: f"pick(TABLE, {self.integer()} % 5)",
            lambda: f"({inner()}, {inner()}, 1.5)[{self.integer()} % 3]",
            lambda: f"sum(w * {inner()} for w in WEIGHTS if w < {self.number(0)})",
            lambda: f"sum([{inner()} * w for w in range({self.random.randint(0, 3)})])",
            lambda: f"(lambda t, u=0.5: t * {self.number(0)} + u)({inner()})",
            *[lambda h=h: f"{h}({inner()}, {inner()}, {self.integer(0)})" for h in self.helpers],
        )

    def condition(self, depth=1):
        def comparison():
            left = f"{self.number(depth)} + {self.random.uniform(-0.5, 0.5):.4f}"
            return f"{left} {self.pick('<', '>', '<=', '>=')} {self.number(0)}"

        def counted():
            return f"{self.integer(depth)} {self.pick('==', '!=', '<', '>')} {self.integer(0)}"

        if depth == 0:
            return self.pick(comparison, comparison, counted)
        return self.pick(
            comparison,
            counted,
            lambda: f"({self.condition(0)} {self.pick('and', 'or')} {self.condition(depth - 1)})",
            lambda: f"not {self.condition(0)}",
            lambda: f"-0.71 < {self.number(1)} < 0.93",
            lambda: f"{self.pick('any', 'all')}({self.number(0)} > w for w in WEIGHTS)",
            lambda: f"{self.integer(0)} in (0, 2, 3)",
        )

    def emit(self, indent, text):
        self.lines.append("    " * indent + text)

    def block(self, indent, depth, looping):
        for _ in range(self.random.randint(1, 3)):
            kinds = [self.assignment] * 3
            if depth:
                kinds += [self.branch, self.branch, self.for_loop, self.while_loop, self.exit]
            self.random.choice(kinds + [self.exit] * looping)(indent, depth, looping)

    def assignment(self, indent, depth, looping):
        a, b = self.random.sample(self.floats[:4], 2)
        value = f"2 * math.sin({self.number()})" if looping else self.number()
        self.emit(
            indent,
            self.pick(
                *[f"{a} = {value}"] * 3,
                f"{a} {self.pick('+=', '-=')} 0.3 * math.tanh({value})",
                f"{a}, {b} = {b}, {value}",
                lambda: f"m = {self.integer()} % 7",
            ),
        )

    def branch(self, indent, depth, looping):
        for word in self.pick(["if"], ["if", "else"], ["if", "elif"], ["if", "elif", "else"]):
            self.emit(indent, "else:" if word == "else" else f"{word} {self.condition()}:")
            self.block(indent + 1, depth - 1, looping)

    def exit(self, indent, depth, looping):
        ways = [lambda: f"return {self.number()}"] * 3 + ["break", "continue"] * 3 * looping
        self.emit(indent, f"if {self.condition()}:")
        self.emit(indent + 1, self.pick(*ways, "raise KeyError(1)", "assert x < 1.5, 'large'"))

    def loop_body(self, indent, depth, looping, floats=(), integers=()):
        outer = self.floats, self.integers
        self.floats, self.integers = [*self.floats, *floats], [*self.integers, *integers]
        self.block(indent + 1, depth - 1, True)
        self.floats, self.integers = outer
        if self.random.random() < 0.2:
            self.emit(indent, "else:")
            self.block(indent + 1, 0, looping)

    def for_loop(self, indent, depth, looping):
        k, v = self.fresh("k"), self.fresh("v")
        ranges = ["2", "1, 10", "m % 4", "n % 5, -1, -2"]
        head, floats, integers = self.pick(
            *[(f"{k} in range({bounds})", [], [k]) for bounds in ranges],
            (f"{v} in {self.pick('TABLE', 'reversed(WEIGHTS)', '(a, 1, y)')}", [v], []),
            (f"{k}, {v} in {self.pick('enumerate(', 'zip(range(m % 4), ')}TABLE)", [v], [k]),
        )
        self.emit(indent, f"for {head}:")
        self.loop_body(indent, depth, looping, floats, integers)

    def while_loop(self, indent, depth, looping):
        counter, most = self.fresh("c"), self.random.randint(2, 5)
        self.emit(indent, f"{counter} = 0")
        if self.random.random() < 0.7:
            self.emit(indent, f"while {counter} < {most} and {self.condition()}:")
        else:
            self.emit(indent, "while True:")
            self.emit(indent + 1, f"if {counter} >= {most}: break")
        self.emit(indent + 1, f"{counter} += 1")
        self.loop_body(indent, depth, looping, integers=[counter])

    def function(self, name, depth):
        self.floats, self.integers = ["x", "y"], ["n"]
        self.emit(0, f"def {name}(x, y, n):")
        self.emit(1, f"a, b, m = {self.number(1)}, {self.number(0)}, {self.integer(0)}")
        self.floats, self.integers = ["x", "y", "a", "b"], ["n", "m"]
        self.block(1, depth, False)
        self.emit(1, f"return a + 0.5 * b + {self.number(1)}")
        self.helpers.append(name)


def source(seed):
    writer = Writer(seed)
    for _ in range(writer.random.randint(0, 2)):
        writer.function(writer.fresh("helper"), 1)
    writer.function("f", 3)
    return "\n".join(["def pick(table, i):", "    return table[i]", *writer.lines])


def program(seed):
    names = {"math": math, "np": np, "TABLE": TABLE, "WEIGHTS": WEIGHTS, "SCALE": 0.7}
    exec(compile(source(seed), f"<program {seed}>", "exec"), names)
    return names["f"]


def impure(f):
    """``f`` with an effect, so that it is certain to run as Python."""
    calls = []

    def logged(*args):
        calls.append(None)
        return f(*args)

    return logged
