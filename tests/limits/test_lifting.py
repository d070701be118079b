"""Large functions fuse. Past each limit there is a reason, and Python's result."""

import pytest

from limits.capped import run_capped

HELPERS = """
X = np.linspace(0.05, 2, 7)


def made(*lines, **names):
    names |= {"math": math, "np": np}
    exec("\\n".join(lines), names)
    return names["f"]


def body(*lines, **names):
    return made("def f(x):", *[f" {line}" for line in lines], **names)


def check(f, reason="pure"):
    assert reason in dc.explain(f, X).reason, dc.explain(f, X).reason
    np.testing.assert_allclose(dc.broadcast(f, X), [f(x) for x in X], 1e-9)
"""

FUSED = {
    "500 lines with 100 ifs": """
step = ["if x > {0} / 50:", " y = math.sin(y) + 1", "else:", " y = y / 2 + x", "y -= math.tanh(y)"]
f = body("y = x", *[line.format(k) for k in range(100) for line in step], "return y")
check(f)
slopes = [(f(x + 1e-7) - f(x)) / 1e-7 for x in X + 0.001]
np.testing.assert_allclose(dc.grad(lambda x: dc.broadcast(f, x).sum())(X + 0.001), slopes, 0, 1e-4)
""",
    "200 early returns": """
check(body(*[f"if x < {k} / 90: return math.sqrt(x - {k - 1} / 90) + {k}" for k in range(200)]))
""",
    "helpers 50 deep": """
helpers = [f"def h{k + 1}(x): return h{k}(x / 1.1) + 1 if x > 0.1 else -x" for k in range(50)]
check(made("h0 = abs", *helpers, "f = h50"))
""",
    "1,000 numbers": """
numbers = tuple(map(math.sin, range(1000)))
check(body("y = 0", "for c in C: y = y * x / 2 + c", "return y", C=numbers))
""",
    "1,000 pairs": """
pairs = [(k, math.sin(k)) for k in range(1000)]
check(body("y = 0", "for k, c in C: y += c / (x + k)", "return y", C=pairs))
""",
    "a billion trips": """
check(body("for k in range(10**9):", " if k * x > 30: break", "return k"))
check(body("return int(x * 9) in range(0, 10**15, 2)"))
""",
    "loops 8 deep": """
heads = [f"{' ' * k}for i{k} in range(1 + (x > {k} / 5)):" for k in range(8)]
check(body("y = x", *heads, " " * 8 + "y = math.sin(y) + x", "return y"))
""",
}

REFUSED = {
    "recurses too deeply": """
made(*[f"def h{k + 1}(x): return h{k}(x) + 1" for k in range(200)], "h0, f = abs, h200")
""",
    "too long": """
made(
    *[f"def h{k + 1}(x): return h{k}(x + 1) * h{k}(x - 1)" for k in range(40)],
    "h0, f = math.sin, lambda x: h40(x) if x > 5 else x",
)
""",
    "too long once": """
body(
    "y = x",
    *[f"{' ' * k}for i{k} in range(1 + (x > 1 + {k})):" for k in range(19)],
    " " * 19 + "y = math.sin(y) + x",
    "return y",
)
""",
    "too many ways": """
body(
    *[f"a{k} = math.sin({k + 1} * x) > 0\\n if a{k}: x += 0.01" for k in range(40)],
    "if " + " or ".join(f"a{k} and math.cos({k + 1} * x) > 0.9" for k in range(40)) + ": x += 1",
    "return x",
)
""",
    "too many different types": """
body(
    *[f"a{k} = abs if math.sin({k + 1} * x) > 0 else math.sin" for k in range(40)],
    "return " + " + ".join(f"a{k}(x)" for k in range(40)),
)
""",
    "parts": 'body("t = x", *["t = t, t"] * 60, "return x if x > 1 else len(t)")',
    "20,000 parts": 'body("t = x,", "if x > 5:", *[" t = t + t"] * 60, "return len(t)")',
    "characters": 'body("t = str(1)", "if x > 5:", *[" t = t + t"] * 60, "return len(t)")',
    "too large": 'body("n = 7", "if x > 5:", " for _ in range(30): n = n ** 9", "return x + n")',
    "an integer that": 'body("n = 7", "if x > 5:", *[" n = n * n"] * 60, "return x + n")',
    "separately": 'body("return max(x, *C)", C=list(range(5000)))',
    "different types by": 'body("for g in G: x = g(x)", "return x", G=[abs, math.sin] * 500)',
    "nest too deeply": 'body(*[f"if x < {k} / 900: return {k}" for k in range(5000)])',
}


@pytest.mark.parametrize("name", FUSED)
def test_fuses(name):
    run_capped(HELPERS + FUSED[name])


@pytest.mark.parametrize("reason", REFUSED)
def test_goes_sequential(reason):
    run_capped(f"{HELPERS}\ncheck({REFUSED[reason]}, {reason!r})")
