"""A seed's loop program: nested loops and branches under one transform, as text."""

import itertools
import random
import re

import numpy as np

from differential import plain
from differential.loops import accesses, arithmetic, control
from differential.loops.scope import Scope

HEADER = """\
import functools
import numpy as np
import dualcast as dc, dualcast.numpy as dnp
from differential import noise, slopes
const = functools.partial(noise.noise, np)
"""
#: Each transform, and its weight. Each of ``slopes`` puts one slope before the results.
TRANSFORMS = {
    "dc.jit(f0)": 5,
    "slopes.by_jitted_grad(f0)": 5,
    "slopes.by_grad(dc.jit(f0))": 2,
    "slopes.by_grad(f0)": 1.5,
    "dc.jit(slopes.by_jvp(f0))": 1.5,
    "dc.jit(lanes(f0))": 1.5,
    "dc.jit(lanes(slopes.by_grad(f0)))": 1,
    "slopes.by_jitted_grad(lanes(f0))": 1,
    "dc.jit(slopes.by_jvp(slopes.by_grad(f0)))": 0.7,
    "slopes.by_jitted_grad(slopes.by_jvp(f0))": 0.7,
}
LANES = """\
def lanes(f):
    def batched({parameters}):
        return dc.vmap(f, {axes}, {out_axis})({args})
    return batched
"""
#: For each class of sizes: the range of a vector's length, that of a matrix's side, and a weight.
SIZES = {
    "tiny": ((1, 8), (1, 4), 10),
    "medium": ((17, 200), (5, 18), 9),
    "large": ((1000, 5000), (35, 70), 0.8),
    "threaded": ((130, 160), (130, 160), 0.25),
}


def weighted(rng, weights):
    return rng.choices(list(weights), weights.values())[0]


class LoopProgram:
    """``text`` defines ``f`` and ``arguments(call)``, given the names of ``header``.

    Attributes:
        order: how many derivatives ``f`` takes. As many slopes come first in its results.
        risk: "index" or "singular" if it may raise an error of that kind, or else None.
        is_eager: whether it runs outside ``jit``, so that only its loops are compiled.
        is_narrow: whether it computes in float32, in part or in all.
        seems_large: whether the compiler is to treat its arrays as it does large ones.
        calls: how often to call it. A second call finds the first one's buffers, and other counts.
    """

    header = HEADER

    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(f"loops {seed}")
        rng, self.numbers, self.samples = self.rng, itertools.count(1), plain.namespace()
        self.transform = weighted(rng, TRANSFORMS)
        self.order, self.has_lanes = self.transform.count("slopes."), "lanes" in self.transform
        self.is_eager = "jit" not in self.transform
        self.risk = weighted(rng, {None: 92, "index": 5, "singular": 3})
        self.is_narrow, self.seems_large = rng.random() < 0.12, rng.random() < 0.1
        self.dtypes = ["float32"] * 3 + ["float64"] if self.is_narrow else ["float64"]
        self.size = weighted(rng, {name: weight for name, (*_, weight) in SIZES.items()})
        self.most_elements = {"tiny": 200, "medium": 1500}.get(self.size, 80_000)
        self.most_trips = 40 if self.size in ("tiny", "medium") else 6
        self.statements_left = rng.randint(2, 7 - self.order - self.has_lanes)
        self.flat, self.nesting = self.favourites(), control.STATEMENTS
        self.calls = 1 + (rng.random() < 0.3 and not self.is_eager)
        with np.errstate(all="ignore"):
            self.text = self.written()

    def name(self, letter):
        return f"{letter}{next(self.numbers)}"

    def variable(self, letter, shape, dtype):
        name = self.name(letter)
        self.samples[name] = np.zeros(shape, dtype)[()]
        return name

    def favourites(self):
        """Each program leaves some kinds of statement out, so that the others meet more often."""
        kinds = accesses.STATEMENTS | arithmetic.STATEMENTS
        kept = {kind: weight for kind, weight in kinds.items() if self.rng.random() < 0.6}
        kept |= {arithmetic.factorisation: 12} if self.risk == "singular" else {}
        kept |= {arithmetic.product: 25} if self.size == "threaded" else {}
        return {arithmetic.elementwise: 1, accesses.write: 2} | kept

    def shapes(self):
        """Those of a scalar, and of three arrays. Two have one shape, which fits the third."""
        rng, (lengths, sides, _) = self.rng, SIZES[self.size]
        rows = rng.randint(*sides)
        matrix = rows, rows if rng.random() < 0.5 else rng.randint(*sides)
        vector = (rng.choice([matrix[1], rng.randint(*lengths)]),)
        if self.size != "threaded" and rng.random() < 0.45:
            return (), matrix, vector, vector
        return (), vector, matrix, matrix

    def body(self, parameters):
        """The lines of ``f0``. Its integers come from the float ``count``, to be traced too."""
        scope = Scope(self, parameters)
        scope.use(scope.assign("np.floor(count).astype(np.int64)"))
        if self.risk == "singular":
            scope.checksum = "np.float64(0)"
        control.grow(scope, self.rng.random() < 0.25)
        control.add(scope, control.LOOPS)
        control.grow(scope, self.rng.choice([0, 0, 1, 2]))
        results = scope.unused + self.rng.choices(scope.own, k=self.rng.random() < 0.3)
        if not any(self.samples[name].dtype.kind == "f" for name in results):
            results.append(scope.pick())
        results += [scope.checksum] if scope.checksum else []
        return [*scope.lines, f"return {control.listed(results)}"]

    def argument(self, name):
        shape, dtype = self.samples[name].shape, self.samples[name].dtype
        return f"const({self.rng.randrange(100)} + 100 * call, {shape}, '{dtype}')"

    def lanes(self, parameters):
        """The definition of ``lanes``. Those with a ``count`` of their own part ways."""
        axes = [self.rng.choice([0, 0, -1, None]) for _ in parameters]
        axes[-1] = 0 if set(axes) == {None} else axes[-1]
        others = ["count + 1, count + 3", *[f"0.137 - {x} / 2, {x} * 0.7" for x in parameters[1:]]]
        args = [
            name if axis is None else f"np.stack([{name}, {other}], {axis})"
            for name, other, axis in zip(parameters, others, axes)
        ]
        fields = {"parameters": ", ".join(parameters), "args": ", ".join(args)}
        return LANES.format(axes=tuple(axes), out_axis=self.rng.choice([0, 0, -1]), **fields)

    def written(self):
        self.samples["count"] = np.float64(0)
        names = [self.variable("x", shape, self.rng.choice(self.dtypes)) for shape in self.shapes()]
        body = "".join(f"    {line}\n" for line in self.body(names))
        names = [name for name in names if re.search(rf"\b{name}\b", body)]
        args = [f"np.float64({self.rng.randrange(12)}.5 + call)", *map(self.argument, names)]
        return (
            f"arguments = lambda call: {control.listed(args)}\n"
            f"def f0({', '.join(['count', *names])}):\n{body}"
            f"{self.lanes(['count', *names]) if self.has_lanes else ''}f = {self.transform}"
        )
