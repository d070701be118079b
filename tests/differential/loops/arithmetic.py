"""Statements that compute. Each keeps values near 1, so that many trips stay well conditioned."""

from differential.loops.accesses import view


def table(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(";;")]


#: ``a`` and ``b`` are floats of one shape, ``s`` is a scalar, ``i`` an integer and ``c`` a number.
ELEMENTWISE = table("""
    np.sin({a}) + {c} ;; np.tanh({a} + {b}) ;; {a} * np.cos({b}) ;; {a} * {c} + {s} * 0.5
    ({a} - {b}) * 0.5 ;; {a} / (1 + {b} * {b}) ;; np.exp(-{a} * {a}) ;; np.sqrt(1 + {a} ** 2) - 1
    np.log1p({a} ** 2) ;; np.maximum({a}, {c}) ;; np.where({a} > {c}, {b}, -{a}) ;; -{a}
    np.abs({a} - {c}) ;; {a} * 0.5 + {i} % 3 * 0.25 ;; np.where({flag}, {a}, {b}) ;; {a} > {c}
    np.floor(2 * np.sin({a}) + {c}).astype(np.int64) ;; {a}.astype(np.{float})
    dc.broadcast(lambda p, q: p * np.cos(q) if p > {c} else np.sin(q), {a}, {a} * {c} + 0.25)
""")
#: ``a`` is an array of floats, with ``n`` elements along ``axis``.
ARRAYS = table("""
    np.sum({a}, {axis}) / {n} ;; np.mean({a}) ;; np.max({a}, {axis}) ;; np.min({a})
    {a} - np.mean({a}, {axis}, keepdims=True) ;; np.cumsum({a}, {axis}) / {n}
    np.cumsum({a}, {axis}) / {n} ;; np.concatenate([{a}[1:], {b}[:1]]) ;; np.stack([{a}, {b}])
    np.concatenate([{b}[..., -1:], {a}[..., :-1]], -1) ;; np.concatenate([{a}, {b}], {axis})
    np.roll({a}, 1, {axis}) ;; np.any({a} > {c}, {axis}) ;; np.sum({a} > {c}) % 7
""")
PRODUCTS = table("""
    np.tanh({a} @ {vector}) ;; np.tanh({a} @ {b}.T / {last}) ;; np.tanh({a} @ {square} / {last})
    np.tanh({a} @ {square} / {last}) ;; np.tanh(np.outer({vector}, {a}[..., 0]))
""")
#: ``a`` may be of integers, or of whole numbers, whose ties have a defined order.
ORDERS = table("""
    np.argmax({a}) ;; np.argmin({a}) ;; np.argmax({a}, {axis}) ;; np.argmin({a}, {axis})
    np.sort({a}, {axis}) ;; np.sort({a})[..., :{top}] ;; np.sort({a})[..., -{top}:]
    np.argsort({a}, {axis}, kind="stable") ;; np.argsort(-{a}, kind="stable")[..., :{top}]
    np.argsort({a}, kind="stable")[..., -{top}:] ;; np.partition({a}, {top} - 1)[..., {top} - 1]
    np.sort(np.partition({a}, -{top})[..., -{top}:]) ;; np.argmax(np.floor({a} + {c}), {axis})
    np.partition({a}, {top} - 1)[..., :{top}].sum(-1) / {top}
    np.argsort(np.floor({a} + {c}), {axis}, kind="stable")
    dnp.take_along_axis({b}, np.argsort({a}, {axis}, kind="stable"), {axis})
""")
#: ``a`` is of integers or booleans.
DISCRETE = table("""
    ({a} * 3 + {i}) % 7 ;; {a} % 2 == 0 ;; np.sin({a} * 0.7) ;; np.where({a} > 0, {b}, {c})
    np.cumsum({a}) % 5 ;; np.sum({a}) % 7 ;; np.logical_xor({a}, {b} > {c}) ;; np.argmax({a})
""")
DRAWS = table("""
    {a} * dc.random.uniform({shape}) ;; dc.random.normal({shape}, {c}, 0.3) + {a} * 0.5
    np.where(dc.random.bernoulli({shape}), {a}, {b}) ;; dc.random.integers((), 5) + {i} % 2
    {a} * np.cos(dc.random.normal(()))
""")
LIBRARY = table("""
    np.fft.rfft({a}).real / {last} ;; np.fft.irfft(np.fft.rfft({a}) * {c}, {last})
""")
#: ``m`` is a matrix of order ``n``, or a stack of them. Those before ``det`` raise if it is 0.
FACTORISATIONS = table("""
    np.linalg.solve({m}, {vector}) ;; np.linalg.solve({m}, {columns}) ;; np.linalg.inv({m})
    np.linalg.cholesky({m}) ;; np.linalg.det({m}) ;; np.linalg.slogdet({m})[1]
    np.linalg.slogdet({m})[0] * np.linalg.det({m}) ;; np.linalg.eigvalsh({m}) / {n}
""")


class Fields(dict):
    """The fields of a form. Each is made when it is first needed, and so uses no other variable."""

    def __init__(self, **makers):
        self.makers = makers

    def __missing__(self, field):
        return self.setdefault(field, self.makers[field]())


def fields(scope, a):
    rng, shape = scope.rng, scope.shape(a)
    axis = rng.randrange(len(shape) or 1)
    return Fields(
        a=lambda: a,
        b=lambda: scope.floats(shape),
        c=lambda: f"({scope.number()})",
        s=scope.scalar,
        i=scope.integer,
        flag=scope.flag,
        float=lambda: rng.choice(scope.program.dtypes),
        shape=lambda: shape,
        axis=lambda: axis,
        n=lambda: shape[axis],
        last=lambda: shape[-1],
        top=lambda: rng.randint(1, min(shape[-1], 5)),
        vector=lambda: scope.floats(shape[-1:]),
        square=lambda: scope.floats((shape[-1], shape[-1] if shape[-1] <= 160 else 2)),
    )


def apply(scope, forms, a):
    scope.assign(scope.rng.choice(forms).format_map(fields(scope, a)))


def elementwise(scope):
    apply(scope, ELEMENTWISE, scope.pick())


def along_an_axis(scope):
    apply(scope, ARRAYS, scope.array())


def product(scope):
    apply(scope, PRODUCTS, scope.pick("f", (1, 2)))


def order(scope):
    apply(scope, ORDERS, scope.array("fi"))


def discrete(scope):
    apply(scope, DISCRETE, scope.pick("ib"))


def draw(scope):
    apply(scope, DRAWS if scope.draws else ELEMENTWISE, scope.pick())


def library_call(scope):
    apply(scope, LIBRARY, scope.array())


def new_view(scope):
    scope.assign(view(scope, scope.array()))


def matrix(scope, form, shape):
    """A well-conditioned matrix that suits a factorisation. Some need their rows exchanged."""
    n, small = (
        shape[-1],
        scope.use(scope.assign(f"np.sin({scope.floats(shape)}) / {2 * shape[-1]}")),
    )
    eye = f"np.eye({n}, dtype=np.{scope.type(small)[1]})"
    if "eigvalsh" in form:  # with eigenvalues that lie apart
        return f"({small} + {small}.mT) / 2 + np.cumsum({eye}[::-1], 0).sum(1) * 2 * {eye}"
    if "cholesky" in form:
        return f"({small} + {small}.mT) / 2 + {eye}"
    return f"{small} + " + scope.rng.choice([eye, f"{eye}[::-1]", f"np.roll({eye}, 1, 0)"])


def factorisation(scope):
    rng, may_fail = scope.rng, scope.program.risk == "singular"
    form = rng.choice(FACTORISATIONS[:4] if may_fail else FACTORISATIONS)
    n, stack = rng.choice([1, 2, 2, 3, 3, 4, 5, 6, 8]), rng.choice([(), (), (), (1,), (3,)])
    m = matrix(scope, form, (*stack, n, n))
    m = f"({m}) * ({scope.pick('i', [0])} % 4 != 2)" if may_fail else m
    vector, columns = lambda: scope.floats((n,)), lambda: scope.floats((*stack, n, 2))
    known = Fields(m=lambda: m, n=lambda: n, vector=vector, columns=columns)
    result = scope.assign(form.format_map(known))
    if may_fail:  # a library call that nothing needs is dropped, and its error with it
        scope.add_to_checksum([result])


STATEMENTS = {
    elementwise: 5,
    along_an_axis: 2.5,
    product: 1.5,
    order: 3,
    discrete: 1,
    draw: 1,
    library_call: 0.4,
    new_view: 1,
    factorisation: 2,
}
