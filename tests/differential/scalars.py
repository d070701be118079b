"""Bodies of random scalar functions for ``dc.broadcast``. The lifter's tests have wilder ones."""

from differential.steps import table

EXPRESSIONS = table("""
    {u} * {v} ;; {u} - {v} ;; {u} + {k} ;; {u} / (1 + {v} * {v}) ;; math.sin({u}) * {v}
    np.tanh({u} + {v}) ;; max({u}, {v} + {k}) ;; abs({u} - {k}) ;; {u} if {v} > {k} else -{v}
    {u} * {outer} ;; {u} + {lookup} ;; {lookup} * {lookup} * {v}
    wave({u}) ;; squash({u}) * {v} ;; ripple({u}) ;; opaque({u}) ;; solved({u})
""")
STATEMENTS = [
    "{new} = {e}",
    "{new} = {e}",
    "if {u} > {k}:\n    {new} = {e}\nelse:\n    {new} = {f}",
    "if {u} < {k} and {v} > {k}:\n    return {results}\n{new} = {e}",
    "if {u} > 0.213:\n    {new} = np.sqrt({u}) + math.log({u})\nelse:\n    {new} = {e}",
    "{new} = {e}\nwhile abs({new}) > 0.317:\n    {new} = {new} * 0.5 + np.sin({v}) / 16",
    "{new} = {u}\nfor i in range(3):\n    {new} = np.sin({new} + i * {v})\n"
    "    if {new} > {k}:\n        break",
]


def scalar_body(scope, parameters, captured, count):
    """Lines that return ``count`` floats. They may read the array ``captured``."""
    rng, names, shape = scope.rng, list(parameters), scope.values[captured].shape

    def blanks():
        u, v, k = rng.choice(names), rng.choice(names), scope.number()
        fixed = [str(rng.randrange(n)) for n in shape]
        computed = [*fixed[:-1], f"math.floor({u} * 2 + {k}) % {shape[-1]}"] if shape else []
        outer, lookup = (f"{captured}[{', '.join(key) or '()'}]" for key in (fixed, computed))
        return {"u": u, "v": v, "k": k, "outer": outer, "lookup": lookup}

    def expression():
        return rng.choice(EXPRESSIONS).format_map(blanks())

    def results():
        return ", ".join([names[-1], *rng.choices(names, k=count - 1)])

    lines = []
    for _ in range(rng.randint(1, 3)):
        new = scope.name("t")
        filled = blanks() | {"new": new, "e": expression(), "f": expression(), "results": results()}
        lines += rng.choice(STATEMENTS).format_map(filled).splitlines()
        names.append(new)
    return [*lines, f"return {results()}"]
