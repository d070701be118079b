"""The text of functions with custom rules, by name. Each body hides its own derivative."""

RULES = {
    "wave": """
@dc.scalar_rule(lambda y, x: math.cos(x))
def wave(x):
    return np.sin(dc.stop_gradient(x))
""",
    "opaque": """
@dc.scalar_rule(lambda y, x: np.cos(x))
def opaque(x):
    import scipy.special
    return scipy.special.sindg(x * (180 / math.pi))
""",
    "bend": """
@dc.scalar_rule(lambda y, a, b: b if a > 0.137 else y, lambda y, a, b: a if a > 0.137 else -y)
def bend(a, b):
    a, b = dc.stop_gradient(a), dc.stop_gradient(b)
    return np.where(a > 0.137, a * b, np.exp(a - b) / 8)[()]
""",
    "solved": """
def solved(a):
    return dc.root(lambda y, a: np.sinh(y) - a, np.arcsinh(dc.stop_gradient(a)), a)
""",
    "squash": """
@dc.custom_jvp
def squash(x):
    return np.tanh(dc.stop_gradient(x))
squash.defjvp(lambda xs, ts: (squash(xs[0]), ts[0] * (1 - squash(xs[0]) ** 2)))
""",
    "ripple": """
@dc.custom_vjp
def ripple(x):
    return np.cos(dc.stop_gradient(x))
ripple.defvjp(lambda x: (ripple(x), np.sin(x)), lambda sin, g: (-g * sin,))
""",
    "pair": """
@dc.custom_jvp
def pair(a, b):
    a, b = dc.stop_gradient(a), dc.stop_gradient(b)
    return a * b, np.sum(a * a)
@pair.defjvp
def pair_jvp(xs, ts):
    return pair(*xs), (ts[0] * xs[1] + xs[0] * ts[1], 2 * np.sum(xs[0] * ts[0]))
""",
    "running": """
@dc.custom_vjp
def running(a, b):
    return np.cumsum(dc.stop_gradient(a), axis=0).reshape(a.shape) * np.sum(dc.stop_gradient(b))
def running_bwd(saved, g):
    a, b = saved
    da = (np.sum(g, axis=0) - np.cumsum(g, axis=0) + g).reshape(a.shape) * np.sum(b)
    db = np.broadcast_to(np.sum(g * np.cumsum(a, axis=0)), b.shape)
    return da.astype(a.dtype), db.astype(b.dtype)
running.defvjp(lambda a, b: (running(a, b), (a, b)), running_bwd)
""",
}
