"""What to tell a user whose code asks for the plain value of a traced array.

NumPy asks in the same way whatever it is doing, so the advice comes from the Python stack.
"""

from __future__ import annotations

import sys
import traceback
from types import FrameType

from dualcast._base.bytecode.frames import is_applying, is_assigning_item
from dualcast._base.errors import TracingError
from dualcast._base.libraries import OWN_PACKAGES, is_ours, is_users, module_of, package_of
from dualcast._base.types import Value
from dualcast._control.host import no_rule

_ADAPT = "wrap your function in dc.adapt"
_ARRAY_API = "set SCIPY_ARRAY_API=1 before SciPy is imported"
_RULE = "give the call a derivative with dc.custom_jvp or dc.custom_vjp"
#: For a module of a library, or some of its functions, how to get a derivative instead.
_INSTEAD = {
    "scipy.linalg": f"use np.linalg, or {_ADAPT} for solve, solve_triangular, cholesky, "
    f"cho_factor, cho_solve, inv, det and norm; for any other, {_RULE}",
    "scipy.sparse": "solve with np.linalg.solve(A.toarray(), b); or solve for "
    "dc.stop_gradient(b), and pass that x to dc.root(lambda x, b: A @ x - b, x, b)",
    "scipy.optimize": "solve on plain values, p0 = dc.stop_gradient(p), and pass that solution to "
    "dc.root(residual, x, p); the residual of a minimum is the gradient",
    "scipy.integrate": f"{_ADAPT} for simpson, trapezoid, fixed_quad and other sums of samples",
    **dict.fromkeys(
        ("scipy.integrate.odeint", "scipy.integrate.solve_ivp", "scipy.integrate.solve_bvp"),
        f"take Runge-Kutta steps in a Python loop or dc.scan, or {_RULE}",
    ),
    **dict.fromkeys(
        (f"scipy.integrate.{name}" for name in ("quad", "quad_vec", "dblquad", "tplquad", "nquad")),
        "sum the integrand at fixed nodes, such as those of np.polynomial.legendre.leggauss",
    ),
    "scipy.stats": f"{_ADAPT} for calls such as norm.logpdf(x, loc, scale), {_ARRAY_API} for "
    "statistics of samples, or write the formula with NumPy and scipy.special",
    "scipy.fft": f"use np.fft, or {_ARRAY_API}",
    "scipy.signal": f"use np.convolve, or dc.scan for a recursive filter, or {_RULE}",
    "scipy.interpolate": "use np.interp, or give a fixed spline its slope: "
    "dc.scalar_rule(lambda y, x: spline(x, 1))(lambda x: spline(x))",
    "scipy.spatial": "write distances as np.linalg.norm(a[:, None] - b[None], axis=-1); for "
    f"rotations, {_ARRAY_API}",
    "scipy": f"write it with NumPy's functions, or {_RULE}",
    "numpy.polynomial": "use the functions of dualcast.numpy.polynomial, such as "
    "polynomial.polyval(x, coefficients), and not the classes",
}


def library_refusal() -> TracingError | None:
    """The error to raise if it is a library, called by the user, that wants the plain value."""
    name = _library_call()
    if name is None:
        return labelled_refusal()
    module, _, function = name.rpartition(".")
    if module != "scipy.special":
        enclosing = [key for key in _INSTEAD if f"{name}.".startswith(f"{key}.")]
        fix = _INSTEAD[max(enclosing, key=len)]
    elif hasattr(sys.modules["dualcast.special"], function):
        fix = f"use dualcast.special.{function}"
    else:
        fix = no_rule(function).fix
    return TracingError(f"{name} takes plain arrays, which would drop the derivative", fix)


def labelled_refusal() -> TracingError | None:
    """The error to raise if it is pandas or xarray that wants the plain value."""
    outermost = None
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if is_users(frame) or frame.f_code.co_name == "call_user":
            break
        outermost = frame if package_of(frame) in ("pandas", "xarray") else outermost
    if outermost is None:
        return None
    return TracingError(
        f"{outermost.f_code.co_qualname} of {package_of(outermost)} needs plain values, and was "
        "given traced ones",
        "combine them with operators (x = x + t), ufuncs or np.clip, which keep the labels, or "
        "take x.to_numpy() (x.data for xarray) and go on by position; for a plain pandas object's "
        f"where, clip, dot and @, {_ADAPT}; use dc.stop_gradient(x) if no derivative is wanted",
    )


def _library_call() -> str | None:
    """The public name of the outermost function of SciPy between here and the user's code."""
    name = None
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        module = module_of(frame)
        if module.startswith(("scipy.", "numpy.polynomial.")):
            name = _public_name(frame) or name
        elif package_of(frame) not in (*OWN_PACKAGES, "numpy", "contextlib"):
            break
        if frame.f_code.co_name == "call_user":  # further out, SciPy is calling a transform
            break
    return name


def _public_part(module: str) -> str:
    return module.partition("._")[0]


def _public_name(frame: FrameType) -> str | None:
    module = _public_part(module_of(frame))
    name = frame.f_code.co_qualname
    if "." in name and "<" not in name and "self" in frame.f_code.co_varnames[:1]:
        kind = type(frame.f_locals.get("self")).__name__.removesuffix("_gen")
        return f"{module}.{kind}.{frame.f_code.co_name}".removesuffix(".__call__")
    if module == "scipy":  # a decorator, whose closure has the function
        wrapped = (x for x in frame.f_locals.values() if callable(x) and hasattr(x, "__name__"))
        function = next(wrapped, None)
        module = _public_part(str(getattr(function, "__module__", "")))
        name = getattr(function, "__name__", "_")
    public = module.startswith(("scipy.", "numpy.polynomial")) and name[0] != "_"
    return f"{module}.{name}" if public and name.isidentifier() else None


def staying_traced(value: Value) -> str:
    """How to write what the user's code is doing now, so that ``value`` keeps its derivative."""
    frame, in_hook = sys._getframe(1), False
    while frame.f_back and is_ours(frame) and not in_hook:
        in_hook = frame.f_code.co_name == "_set_item"  # how adapted code assigns to an item
        frame = frame.f_back
    if is_applying(frame, "%") and not value.shape:
        return 'to print it, write f"{t:.3g}", not "%.3g" % t'
    if in_hook or is_assigning_item(frame):
        return (
            "a plain ndarray cannot hold one, so make the array inside the function with "
            f"'import dualcast.numpy as np', as np.zeros(n) or np.array(a), or {_ADAPT}"
        )
    spelling = (
        "np.dot(a, t), not a.dot(t); a.filled(...) for a masked array"
        if value.shape
        else "np.sin(t), not math.sin(t) or cmath.sin(t), and t + 1j * u, not complex(t, u), "
        "outside dc.elementwise; t.astype(d), not np.float32(t)"
    )
    return (
        f"write {spelling}; 'import dualcast.numpy as np' for np.asarray(t) and np.array([t, u]), "
        f"which a list needs before it meets a ufunc or an operator; or {_ADAPT}"
    )
