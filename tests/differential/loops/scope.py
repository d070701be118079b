"""The variables and lines of a function that is being written, and operands made from them.

Each variable has a sample: zeros of its type. Running a line on those gives its result's type.
"""

import math

import numpy as np


class Unsuitable(Exception):
    """A statement has no operands here, or gives a result that is of no use."""


class Scope:
    """A function's body. Names are unique, so all scopes share the program's ``samples``.

    Attributes:
        names: the variables that it can read, oldest first. The last are ``own``.
        unused: those of its own that nothing reads yet.
        trips: the most times that it runs in one call of the program.
        draws: whether it may draw. Which numbers lanes draw once they part ways is not specified.
        checksum: a scalar that is sure to reach the program's results, or None.
    """

    def __init__(self, program, parameters, outer=None):
        self.program, self.rng, self.samples = program, program.rng, program.samples
        self.parameters, self.own = list(parameters), list(parameters)
        self.invariants = outer.names if outer else []
        self.depth = outer.depth + 1 if outer else 0
        self.trips, self.draws = (outer.trips, outer.draws) if outer else (1, True)
        self.lines, self.unused, self.checksum = [], [], None

    @property
    def names(self):
        return self.invariants + self.own

    def sample(self, text):
        try:
            return np.asarray(eval(text, self.samples))
        except (ValueError, IndexError, TypeError, ZeroDivisionError) as error:
            raise Unsuitable(text) from error

    def type(self, text):
        sample = self.sample(text) if text not in self.samples else self.samples[text]
        return sample.shape, sample.dtype

    def shape(self, text):
        return self.type(text)[0]

    # Variables

    def declare(self, names):
        self.own += names
        self.unused += names

    def assign(self, text):
        shape, dtype = self.type(text)
        if not 0 < math.prod(shape) <= self.program.most_elements or len(shape) > 3:
            raise Unsuitable(text)
        name = self.program.variable("v", shape, dtype)
        self.lines.append(f"{name} = {text}")
        self.declare([name])
        return name

    def use(self, name):
        self.unused = [other for other in self.unused if other != name]
        return name

    def pick(self, kinds="f", ranks=(0, 1, 2, 3)):
        """A variable, and most often a recent one."""
        names = [n for n in self.names if self.samples[n].dtype.kind in kinds]
        names = [n for n in names if self.samples[n].ndim in ranks]
        if not names:
            raise Unsuitable(kinds)
        weights = [1.3**i * (1 + 2 * (name in self.own)) for i, name in enumerate(names)]
        return self.use(self.rng.choices(names, weights)[0])

    def array(self, kinds="f"):
        return self.pick(kinds, (1, 2, 3))

    def alike(self, type_, names):
        return [name for name in names if self.type(name) == type_]

    # Operands

    def number(self):
        return f"{self.rng.uniform(-0.6, 0.6):.3f}7"

    def const(self, shape, dtype="float64"):
        return f"const({self.rng.randrange(100)}, {shape}, '{dtype}')"

    def traced(self, name):
        """Without ``jit`` a variable may be a plain array, which takes no traced index."""
        return f"dnp.array({name})" if self.program.is_eager else name

    def scalar(self):
        name = self.pick()
        shape = self.shape(name)
        if shape and self.rng.random() < 0.2:
            return f"np.mean({name})"
        return f"{name}[{', '.join(map(self.fixed_index, shape))}]" if shape else name

    def integer(self):
        """A small integer that is known only at run time."""
        name = self.pick("i", [0])
        return self.rng.choice([name, f"({name} + {self.rng.randint(1, 4)})", f"({name} * 5 + 2)"])

    def flag(self):
        return self.rng.choice(
            [
                lambda: f"{self.integer()} % 2 == 0",
                lambda: f"{self.integer()} % 3 != 1",
                lambda: f"{self.scalar()} > {self.number()}",
                lambda: f"{self.scalar()} < {self.number()}",
            ]
        )()

    def fixed_index(self, length):
        return str(self.rng.randrange(-length, length))

    def index(self, length):
        """A position along an axis. It is out of range only if the program risks that."""
        if self.program.risk == "index" and self.rng.random() < 0.4:
            return self.rng.choice(["{} % {}", "-1 - {} % {}"]).format(self.integer(), length + 1)
        if self.rng.random() < 0.25:
            return self.fixed_index(length)
        return self.rng.choice(["{} % {}"] * 2 + ["-1 - {} % {}"]).format(self.integer(), length)

    def floats(self, shape):
        """An expression of floats in exactly this shape."""
        fitting = [n for n in self.names if self.shape(n) == shape and self.type(n)[1].kind == "f"]
        if fitting and self.rng.random() < 0.8:
            return self.use(self.rng.choice(fitting[-3:]))
        if not shape:
            return self.scalar()
        name, size = self.pick(), math.prod(shape)
        if self.shape(name)[1:] == shape:
            return f"{self.traced(name)}[{self.index(self.shape(name)[0])}]"
        if self.samples[name].size >= size:
            return f"np.ravel({name})[-{size}:].reshape({shape})"
        scalar = self.scalar()
        return f"({scalar} * {self.const(shape, self.type(scalar)[1])})"

    def of_type(self, shape, dtype):
        if dtype.kind == "i" and not shape:
            return f"({self.integer()} % 7)"
        text = self.floats(shape)
        if dtype.kind == "b":
            return f"({text} > {self.number()})"
        if dtype.kind == "i":
            text = f"np.floor(3 * np.sin({text}) + {self.number()})"
        return self.cast(text, dtype)

    def cast(self, text, dtype):
        return text if self.type(text)[1] == dtype else f"({text}).astype(np.{dtype})"

    def digest(self, name):
        """A scalar that depends on each element of a variable, and on its place."""
        shape = self.shape(self.use(name))
        return f"np.sum({name} * {self.const(shape)}) / {math.prod(shape)}" if shape else name

    def add_to_checksum(self, names):
        if names:
            terms = " + ".join(map(self.digest, names))
            name = self.program.variable("sum", (), "float64")
            self.lines.append(f"{name} = {self.checksum} * 0.75 + {terms}")
            self.checksum = name
