"""A seed's program: a random function of two arrays under a random stack of transforms, as text."""

import itertools
import random

import numpy as np

from differential import plain
from differential.rules import RULES
from differential.scopes import DERIVATIVES, FLAT, NESTING, Scope

HEADER = """\
import functools, math
import {np} as np
import dualcast as dc, dualcast.numpy as dnp
from differential import noise, slopes
const = functools.partial(noise.noise, np)
"""
OF_PARAMETER = ["slopes.by_parameter({}, model)", 'slopes.by_parameter({}, model, mode="forward")']
CURVATURES = ["slopes.by_hvp({})", "slopes.by_hessian({})", 'slopes.by_hessian({}, mode="forward")']
#: What the compiler's passes for large arrays act on.
FOR_THE_PASSES = {"scan": 6, "recurrence": 4, "passes": 5, "product": 10, "reduction": 3, "move": 3}


class Program:
    """``text`` defines ``f``, ``model`` and ``arguments(call)``, given the names of ``header``.

    Attributes:
        is_narrow: whether it computes in float32, in part or in all.
        seems_large: whether the compiler is to treat its arrays as it does large ones.
        writes_in_lanes: whether it may write cells under ``vmap``, which only equal lanes can.
        calls: how often to call it. A second call finds the first one's traces, state and buffers.
        order: the most derivatives that are taken of any part of it.
    """

    def __init__(self, seed, device="numpy"):
        self.seed, self.rng = seed, random.Random(seed)
        rng, self.numbers, self.inner_order = self.rng, itertools.count(1), 0
        self.np = "numpy" if rng.random() < 0.5 and device == "numpy" else "dualcast.numpy"
        self.is_narrow, self.seems_large = rng.random() < 0.2, rng.random() < 0.15
        self.writes_in_lanes = rng.random() < 0.1
        self.dtypes = [rng.choice(["float32"] * 3 + ["float64"]) for _ in range(2)]
        self.dtypes = self.dtypes if self.is_narrow else ["float64"]
        lengths = [2, 3, 4, 5, 6, 8, 9, 17, 20] if self.seems_large else [1, 2, 2, 3, 3, 4, 5]
        self.lengths = rng.choices(lengths, k=3)
        self.most_elements = 1500 if self.seems_large else 150
        self.most_steps, self.most_calls = 5, 40
        self.kinds = self.favourites()
        self.derivatives = DERIVATIVES + OF_PARAMETER * ("cell" in self.kinds)
        if self.seems_large:  # a pass for each element would take too long
            self.derivatives = [text for text in self.derivatives if "forward" not in text]
            self.derivatives = [text for text in self.derivatives if "jacobian" not in text]
        self.header = HEADER.format(np=self.np)
        with np.errstate(all="ignore"):
            self.text = self.written()
        self.calls = 2 if self.transforms[-1] == "dc.jit({})" or rng.random() < 0.2 else 1

    def name(self, letter):
        return f"{letter}{next(self.numbers)}"

    def length(self):
        return self.rng.choice(self.lengths)

    def shape(self, *ranks):
        shape = tuple(self.length() for _ in range(self.rng.choice(ranks)))
        return shape if np.prod(shape) <= self.most_elements / 4 else shape[1:]

    def const(self, shape, seed=""):
        dtype = f", {self.rng.choice(self.dtypes)!r}" if self.is_narrow else ""
        return f"const({self.rng.randrange(100)}{seed}, {shape}{dtype})"

    def favourites(self):
        """Each program leaves many kinds of statement out, so that the others meet more often."""
        kinds = {kind: w for kind, w in (NESTING | FLAT).items() if self.rng.random() < 0.5}
        return {"elementwise": 2} | kinds | (FOR_THE_PASSES if self.seems_large else {})

    def stack(self):
        """The transforms from the innermost outwards, and their order."""
        rng, order = self.rng, self.rng.choices([0, 1, 2], [2, 7, 1])[0]
        stack = rng.choices(self.derivatives, k=order)
        if order == 2 and rng.random() < 0.3:
            stack = [CURVATURES[0] if self.seems_large else rng.choice(CURVATURES)]
        count = rng.choice([0, 0, 0, 1, 1, 1, 2]) or int(order == 0)
        stack += rng.choices(["dc.jit({})", "dc.checkpoint({})", "vmap"], k=count)
        rng.shuffle(stack)
        return stack + ["dc.jit({})"] * self.seems_large, order

    def layer(self, transform, inner, outer):
        if transform != "vmap":
            return [f"{outer} = {transform.format(inner)}"]
        axes = self.rng.choice([(0, 0), (0, None), (None, 0), (-1, 0), (1, None)])
        args = [
            name if axis is None else f"np.stack([{name}, 0.137 - {name} / 2], {axis})"
            for name, axis in zip("xw", axes)
        ]
        call = f"dc.vmap({inner}, {axes}, {self.rng.choice([0, -1])})({', '.join(args)})"
        return [f"def {outer}(x, w):", f"    return {call}"]

    def written(self):
        x = self.shape(2, 2, 3) if self.seems_large else self.shape(1, 2, 2, 3)
        args = [self.const(shape, " + 100 * call") for shape in (x, self.shape(0, 1, 2, 2))]
        setup = [
            "model = dc.Module()",
            f"model.p = dc.Parameter({self.const(self.shape(1, 2))})",
            f"model.s = dc.State({self.const(self.shape(1, 2))})",
            f"model.t = dc.State({self.const(())})",
            f"arguments = lambda call: ({', '.join(args)})",
        ]
        self.values = plain.namespace()
        exec("\n".join([*RULES.values(), *setup, "x, w = arguments(0)"]), self.values)
        self.transforms, order = self.stack()
        eager = all(transform.startswith("slopes") for transform in self.transforms)
        writes = "vmap" not in self.transforms or self.writes_in_lanes
        scope = Scope(self, ["w", "x"], eager=eager, writes=writes, orders=int(order < 2))
        counts = [1, 2, 2, 3] if self.seems_large else [1, 2, 2, 3, 3, 4, 6]
        results = scope.grow(self.rng.choice(counts)).results()
        results += self.rng.choices(scope.names, k=self.rng.random() < 0.2)  # may be an alias
        self.order = order + self.inner_order
        lines = ["def f0(x, w):", *[f"    {line}" for line in scope.returning(*results, "")]]
        for i, transform in enumerate(self.transforms, 1):
            lines += self.layer(transform, f"f{i - 1}", f"f{i}")
        body = "\n".join([*setup, *lines, f"f = f{len(self.transforms)}"])
        return "".join(text[1:] for name, text in RULES.items() if f"{name}(" in body) + body
