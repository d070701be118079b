"""The expressions from which programs are made, and what fills their blanks.

A step need not suit its operands: one that NumPy rejects is dropped. Each is smooth but for a few
kinks and jumps, which lie at odd numbers so that no structure in the values falls on them.
"""

import math

import numpy as np


def table(text):
    return [step.strip() for line in text.strip().splitlines() for step in line.split(" ;; ")]


ELEMENTWISE = table("""
    {a} + {b} ;; {a} - {b} ;; {a} * {b} ;; {b} * {a} ;; {a} * {a} ;; {k} - {a} ;; -{a} ;; {a} * {k}
    {a} / (1.5 + {b} * {b}) ;; {a} ** 2 ;; {a} ** 3 ;; (1 + {a} * {a}) ** -1 ;; 1.3 ** {a}
    (0.5 + {a} * {a}) ** np.tanh({c}) ;; np.sin({a}) ;; np.cos({a} + {b}) ;; np.tanh({a} * {b})
    np.exp(-{a} * {a}) ;; np.log1p({a} * {a}) ;; np.sqrt(0.5 + {a} * {a}) ;; np.arctan({a})
    abs({a} + {k}) ;; np.maximum({a}, {b}) ;; np.minimum({a}, {k}) ;; np.clip({a}, -0.413, 0.377)
    np.where({m}, {a}, {b}) ;; np.where({m}, {k}, {a}) ;; np.where({m}, {a} * {b}, 0) ;; {a} * {m}
    np.where({a} > 0.213, np.sqrt({a}), {b}) ;; np.where({a} < 0.313, {b}, np.log({a}))
    {a} + 0 ;; {a} * 1 ;; {a} * 0 ;; {a} - {a} ;; {a} / 3 ;; {a} * {const} ;; {const} - {a}
    {m} ;; {m} & ({b} < {k}) ;; np.floor({a} * 2 + {k}).astype(np.int64) ;; {a} * np.arange({last})
""")
REDUCTIONS = table("""
    np.sum({a}) ;; np.sum({a}, axis={axes}) ;; {a}.sum({axis}, keepdims=True) ;; {a}.mean({axes})
    np.max({a}, axis={axes}) ;; {a}.min({axis}, keepdims=True) ;; np.prod(np.cos({a}), axis={axes})
    np.var({a}, axis={axes}) ;; np.cumsum({a}, axis={axis}) ;; np.sum({a} * {b}, axis={axis})
    np.sum({m}, axis={axis}) ;; np.any({m}, axis={axes}) ;; np.argmax({apart}, axis={axis})
    np.sum({a}, axis={axis}, where={m}) ;; np.cumprod(np.cos({a}), axis={axis})
""")
#: Several passes over the same rows, which the compiler joins.
PASSES = table("""
    {a} - {a}.mean({axis}, keepdims=True) ;; {a} * np.sum({a} * {b}, {axis}, keepdims=True)
    np.exp({a}) / np.sum(np.exp({a}), axis={axis}, keepdims=True)
    np.exp({a} - np.max({a}, axis={axes}, keepdims=True)) * {b}
    ({a} - {a}.mean({axes}, keepdims=True)) / np.sqrt({a}.var({axes}, keepdims=True) + 0.3)
    np.sum(np.tanh({a} - {a}.mean(-1, keepdims=True)), axis={axis})
""")
PRODUCTS = table("""
    {a} @ {right} ;; np.tanh({a} @ {right}) ;; {left} @ {a} ;; {a} @ {a}.mT ;; {a}.mT @ {a}
    {a} @ {any} ;; {a} @ {a} ;; np.dot({a}, {right}) ;; np.sum({a} @ {right}, axis={axes})
    np.sum({left} @ {a}, axis={axis}) ;; np.tanh({left} @ {a}).sum({axis}) ;; np.outer({a}, {any})
    ({a} - {c}) @ {right} ;; np.sum({a}.mT @ np.cos({a}), axis=0) ;; np.vecdot({a}, {c})
    {a}[..., None] @ {a}[..., None, :] ;; np.einsum("...i,ij->j...", {a}, {right})
    np.tensordot({a}, {a}, ([{axis}], [{axis}])) ;; np.max({a} @ {right}, axis={axis})
    {windows} @ {taps} ;; {taps}.T @ {windows}.mT ;; {patches} @ {filters}
    {filters}.T @ {patches}.mT ;; np.tanh({patches} @ {filters}).sum(-2) ;; {left} @ {a}[..., :1]
    np.sum({a}[..., :2, :].mT @ {same}[..., :2, :], axis=0) ;; {left} @ {a}[:, None, ..., ::4]
""")
VIEWS = table("""
    {a}[{slices}] ;; {a}[{slices}] ;; {a}[{slices}] ;; {a}.T ;; np.transpose({a}, {order})
    np.flip({a}, {axis}) ;; np.moveaxis({a}, {axis}, -1) ;; np.expand_dims({a}, {axis})
    np.swapaxes({a}, 0, {axis}) ;; np.squeeze({a}) ;; np.array_split({a}, 2, {axis})[0]
""")
MOVES = table("""
    {a}[{key}] ;; {a}[{key}] ;; {a}[{key}] ;; {a}.reshape({shape}) ;; {a}.T.reshape({shape})
    np.ravel({a}) ;; np.broadcast_to({a}, ({n}, *{a}.shape)) ;; np.diagonal({a}) ;; {windows}
    np.concatenate([{a}, {same}], {axis}) ;; np.concatenate([{same}, {a}, {a}], {axis})
    np.stack([{a}, {same}], {axis}) ;; np.roll({a}, {n}, {axis}) ;; np.repeat({a}, 2, {axis})
    np.tile({a}, 2) ;; np.pad({a}, (1, 0)) ;; np.pad({a}, (0, 2), mode={padding}) ;; np.tril({a})
    dnp.take({a}, {position}, {axis}) ;; dnp.take({a}, {positions}, {axis})
    dnp.take_along_axis({a}, np.argsort({apart}, axis={axis}), {axis}) ;; np.sort({a}, axis={axis})
    dnp.array([np.sum({a}), {k}, np.max({any})])
""")
SURFACE = table("""
    np.logaddexp({a}, {c}) ;; np.hypot({a}, 1 + {c} * {c}) ;; np.arctan2({a}, 1.5 + np.sin({c}))
    np.expm1(np.sin({a})) ;; np.arcsinh({a}) ;; np.sinc({a}) ;; np.cbrt(1 + {a} * {a})
    ({a} + {k}) % 0.773 ;; np.sign({a} + {k}) * {b} ;; np.fmax({a}, {c})
    np.median({a}, axis={axis}) ;; np.quantile({a}, 0.3, axis={axis}) ;; np.ptp({a}, axis={axis})
    np.nansum(np.where({m}, np.nan, {a}), axis={axes}) ;; np.trapezoid({a}, axis={axis})
    np.average({a}, axis={axis}, weights=1 + {same} ** 2) ;; np.gradient({a}, axis={axis})
    np.linalg.norm(2 + np.sin({a}), axis={axis}) ;; np.polyval(np.ravel({any})[:3], np.sin({a}))
    np.interp({a}, [-1.1, 0.13, 0.9], [0.3, -0.5, 1.0]) ;; np.trace({a}) ;; np.kron({a}, {any})
    np.convolve(np.ravel({a}), np.ravel({any}), "same") ;; np.cross({a}, {same}) ;; np.diag({a})
    np.select([{m}, {c} > {k}], [{a}, {c}], {k}) ;; np.maximum.accumulate({a}, axis={axis})
    np.delete({a}, 0, {axis}) ;; np.append({a}, {any}) ;; np.rot90({a}) ;; np.resize({a}, ({n}, 3))
    np.linspace({a}, {same}, 3) ;; np.logaddexp.reduce({a}, axis={axis})
    np.subtract.outer({a}, {any}) ;; np.diff({a}, axis={axis}) ;; dnp.full_like({a}, np.sum({any}))
""")
#: What needs a backend's library.
LIBRARY = table("""
    np.linalg.solve({definite}, {right}) ;; np.linalg.cholesky({definite})
    np.linalg.slogdet({definite})[1] ;; np.linalg.inv({definite})
    np.fft.rfft({a}, axis={axis}).real ;; np.fft.irfft(np.fft.rfft({a}) ** 2, 4)
    np.exp(1j * {a} + np.sin({c})).imag ;; abs(1.5 + np.sin({a}) + 1j * {c})
    solved(np.ravel({a})[:3])
""")
RULES = table("""
    wave({a}) ;; bend(np.sin({a}), np.sin({same})) ;; squash({a}) ;; ripple({a}) ;; opaque({a})
    pair({a}, {c})[0] ;; pair({a}, {c})[1] ;; np.add(*pair({a}, {a})) ;; running({a}, {any})
""")
DRAWS = table("""
    {a} * dc.random.normal({a}.shape) ;; dc.random.uniform({a}.shape, {a}, 1 + {c})
    {a} * dc.random.bernoulli({a}.shape[-1:], 0.7) ;; {a} + dc.random.uniform(())
    dc.random.normal({a}.shape, {c}, {a}) ;; dnp.take({a}, dc.random.integers((2,), {last}), -1)
""")
#: What needs the values themselves, and so cannot be staged or batched.
EAGER = table("""
    np.sum({a}[{a} > {k}] ** 2) ;; {a} * {c} if np.sum({a}) > {k} else np.cos({a} + {c})
    {a} * int(np.sum({a}) + {k}) ;; {a}.flatten()[int(np.argmax({apart}))]
""")
#: Here ``a`` may be written to.
WRITES = table("""
    {a}[{key}] = {part} ;; {a}[{slices}] = {slice} ;; {a}[{slices}] += {slice} ;; {a}[{key}] = {k}
    {a}[{key}] *= {part} ;; {a} += {c} ;; {a} *= {a} ;; {a} -= {a}[::-1] ;; {a}[1:] = {a}[:-1]
    {a}[{m}] = {k} ;; np.add.at({a}, {rows}, {row}) ;; np.multiply({a}, {c}, out={a})
    np.copyto({a}, {c}, where={m}) ;; np.fill_diagonal({a}, np.sum({any})) ;; {a}[...] = {c}
    {a}.flat[{n}] = np.sum({any}) ;; np.sin({same}, out={a}, where={m})
    np.moveaxis({a}, {axis}, 0)[{position}] = np.sum({any})
    np.moveaxis({a}, {axis}, 0)[{positions}] += np.sum({any})
""")


class Blanks(dict):
    """The text for each blank of one step, chosen when it is first asked for."""

    def __init__(self, scope, a):
        self.scope, self.rng, self.value = scope, scope.rng, scope.values[a]
        self["a"] = a

    def __missing__(self, name):
        return self.setdefault(name, getattr(self, f"_{name}")())

    def _any(self):
        return self.scope.pick()

    def _b(self):
        """Broadcasts with ``a``, and may be larger, or hold integers or booleans."""
        name = self.scope.pick("fib")
        try:
            np.broadcast_shapes(self.scope.values[name].shape, self.value.shape)
        except ValueError:
            return self["c"]
        return name

    def _c(self):
        """Floats that broadcast to ``a``."""
        return self.scope.within(self.scope.pick(), self.value.shape)

    def _same(self):
        return self.scope.shaped(self.value.shape)

    def _const(self):
        return self.scope.const(self.value.shape[self.rng.randint(0, self.value.ndim) :])

    def _k(self):
        return self.scope.number()

    def _n(self):
        return self.scope.length()

    def _last(self):
        return self.value.shape[-1]

    def _m(self):
        return f"({self['a']} > {self.rng.choice([self['k'], self['c'] + ' + 0.0173'])})"

    def _apart(self):
        """``a`` without ties, which rounding could break either way."""
        return f"{self['a']} + {self.scope.const(self.value.shape)}"

    def _axis(self):
        return self.rng.randrange(-self.value.ndim, self.value.ndim)

    def _order(self):
        return tuple(self.rng.sample(range(self.value.ndim), self.value.ndim))

    def _axes(self):
        return self["order"][: self.rng.choice([1, 1, 2])]

    def _shape(self):
        shape = list(self.value.shape)
        i = self.rng.randrange(len(shape))
        merged = [*shape[:i], -1, *shape[i + 2 :]]
        return tuple(self.rng.choice([merged, shape[::-1], [self["n"], -1], [*shape[:i], 2, -1]]))

    def _padding(self):
        return repr(self.rng.choice(["edge", "wrap", "reflect"]))

    def _slices(self):
        return self.index(0)

    def _key(self):
        return self.index(0.5)

    def index(self, fancy):
        rng, count = self.rng, self.rng.choice([1, 2, 3])

        def item(n):
            if rng.random() < fancy:
                places = [rng.randrange(-n, n) for _ in range(count)]
                mask = [i == places[0] % n or rng.random() < 0.5 for i in range(n)]
                return str(rng.choice([places, places, [[i] for i in places], mask]))
            i = rng.randrange(n)
            return rng.choice([":", ":", "::-1", "::2", f"{i}:", f":{i + 1}", f"{i}::-2", i, i - n])

        items = [str(item(n)) for n in self.value.shape]
        cut = rng.randint(1, len(items))
        items = rng.choice([items, items[:cut], ["...", *items[-cut:]]])
        if rng.random() < 0.15:
            items.insert(rng.randint(0, len(items)), "None")
        return ", ".join(items)

    def for_index(self, key):
        return self.scope.within(self.scope.pick(), eval(f"a[{key}]", {"a": self.value}).shape)

    def _part(self):
        return self.for_index(self["key"])

    def _slice(self):
        return self.for_index(self["slices"])

    def _rows(self):
        return [self.rng.randrange(len(self.value)) for _ in range(3)]

    def _row(self):
        return self.for_index(self["rows"])

    def _positions(self):
        """Indices along ``axis`` that depend on the values."""
        scaled = f"np.ravel({self.scope.pick()})[:3] * 3 + {self['k']}"
        return f"np.floor({scaled}).astype(np.int64) % {self.value.shape[self['axis']]}"

    def _position(self):
        return f"({self['positions']})[0]"

    def _right(self):
        return self.scope.shaped((self["last"], self["n"]))

    def _left(self):
        return self.scope.shaped((self["n"], self.value.shape[-2:][0]))

    def _definite(self):
        rows = f"{self['a']}.reshape(-1, {self['last']})"
        return f"{rows}.T @ {rows} + np.eye({self['last']})"

    def _width(self):
        return self.rng.choice([2, 3])

    def _windows(self):
        return f"np.lib.stride_tricks.sliding_window_view({self['a']}, {self['width']}, -1)"

    def _taps(self):
        return self.scope.shaped((self["width"], self.rng.choice([1, 2, self["n"]])))

    def _patches(self):
        """The windows of the last two axes, as the rows of a matrix: a convolution's operand."""
        window, lead = (2, self["width"]), self.value.shape[:-2]
        view = f"np.lib.stride_tricks.sliding_window_view({self['a']}, {window}, (-2, -1))"
        return f"{view}.reshape{(*lead, -1, math.prod(window))}"

    def _filters(self):
        return self.scope.shaped((2 * self["width"], self.rng.choice([1, 2, self["n"]])))
