"""Print every public name of every package, with its signature.

    python tools/list_public_names.py > tests/public_names.txt

The text is the same on every Python and NumPy, with or without optional libraries. A name that has
no docstring, or reports a private module, gets a remark that the tests refuse.
"""

import importlib
import inspect
import re
import sys
from pathlib import Path

sys.modules["mpi4py"] = None  # or importing dualcast_layers.distributed would join a job

import numpy as np  # noqa: E402

import dualcast as dc  # noqa: E402
import dualcast_layers as nn  # noqa: E402
from dualcast.__main__ import _parser  # noqa: E402
from dualcast._engine.handles import Traced  # noqa: E402
from dualcast._transforms.sparse.jacobian import _SparseJacobian  # noqa: E402

MODULES = [
    *("dualcast", "dualcast.random", "dualcast.special", "dualcast.testing", "dualcast.extend"),
    *(
        f"dualcast.extend.{name}"
        for name in ("disk_cache", "kernel", "nest", "routine", "workgroup")
    ),
    "dualcast_layers",
    *(f"dualcast_layers.{name}" for name in ("distributed", "init", "schedules")),
    *("dualcast_cupy", "dualcast_numpy", "dualcast_opencl"),
]
#: All that is not NumPy's own signature in ``dualcast.numpy``.
BEYOND_NUMPY = ["numpy.vectorize", "numpy.fft.fftfreq", "numpy.fft.rfftfreq"]


def returned():
    """The objects of private classes that users are handed, by the call that gives each."""
    x, traced = np.ones(2), []
    dc.grad(lambda t: traced.append(t) or t.sum())(x)
    f = lambda x: x * x
    transforms = [dc.adapt, dc.checkpoint, dc.elementwise, dc.grad, dc.hessian, dc.jacobian]
    transforms += [dc.jit, dc.numpy.vectorize, dc.value_and_grad, dc.vmap]
    return {f"{t.__module__}.{t.__name__}(...)": t(f) for t in transforms} | {
        "dualcast.Module.load_state_dict(...)": dc.Module().load_state_dict({}),
        "dualcast.explain(...)": dc.explain(f, x),
        "dualcast.scalar_rule(...)(...)": dc.scalar_rule(lambda y, x: 2 * x)(f),
        "dualcast.sparse_jacobian(...)": object.__new__(_SparseJacobian),  # without SciPy
        "dualcast.testing.conformance_cases(...)[0]": dc.testing.conformance_cases(quick=True)[0],
        "dualcast_layers.schedules.cosine(...)": nn.schedules.cosine(1, 2),
        "<traced array>": traced[0],
    }


def instance_of(kind):
    """One instance, if the class is one whose instances have attributes of their own."""
    if kind is dc.DualcastError:
        return kind("cause", "fix")
    if kind in (dc.State, dc.Parameter):
        return kind(1.0)
    if not issubclass(kind, dc.Module):
        return None
    if kind in (nn.Softmax, nn.LogSoftmax):
        return kind(dim=0)
    given = {"params": nn.Linear(2, 2), "cell": nn.GRUCell(2, 2)}
    parameters = inspect.signature(kind).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    return kind(*[given.get(p.name, 2) for p in needed])


def is_ours(item):
    return str(getattr(item, "__module__", "")).startswith("dualcast")


def signature(function):
    """Without annotations, which each Python prints in its own way."""
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(parameters)))


def remarks(item, module):
    if not item.__doc__ or item.__doc__.startswith(f"{item.__name__}("):  # a named tuple's default
        yield "  # NO DOCSTRING"
    # Nothing of a backend's is pickled, and the reference finds a field's comment by the module.
    if "._" in item.__module__ and not module.startswith("dualcast.extend"):
        yield "  # PRIVATE MODULE"


def members(path, kind, listed):
    """What a class has from our code, unless it has that from a class that is ``listed``."""
    inherited = {base for parent in kind.__mro__[1:] if parent in listed for base in parent.__mro__}
    owners = [base for base in kind.__mro__ if is_ours(base) and base not in inherited]
    names = {name for base in owners for name in (*vars(base), *inspect.get_annotations(base))}
    if hasattr(kind, "__pandas_priority__"):
        names.discard("dims")  # it only notices that xarray asks, and then raises AttributeError
    for name in sorted(name for name in names if not name.startswith("_")):
        member = inspect.getattr_static(kind, name, None)
        function = getattr(member, "__func__", member)
        yield f"{path}.{name}{signature(function) if inspect.isfunction(function) else ''}"


def attributes(path, item):
    """An object's own attributes, but for its constructor's arguments, which a layer keeps."""
    kind = type(item)
    skipped = inspect.signature(kind).parameters if isinstance(item, dc.Module) else ()
    for name in sorted(getattr(item, "__dict__", ())):
        if not (name.startswith("_") or name in skipped or hasattr(kind, name)):
            yield f"{path}.{name}"


def class_lines(path, kind, listed, remark):
    if kind is dc.extend.Primitive:  # the rest of it is the engine's
        yield from (f"class {path}", f"{path}.name")
        return
    shown = [base for base in kind.__mro__[1:-1] if base in listed or base.__module__ == "builtins"]
    bases = [b.__name__ for b in shown if not any(b in other.__mro__[1:] for other in shown)]
    built = hasattr(kind, "_fields") or inspect.isfunction(kind.__init__)
    parents = f": {', '.join(bases)}" if bases else ""
    yield f"class {path}{signature(kind) if built else ''}{parents}{remark}"
    yield from members(path, kind, {*listed, Traced})  # whose members are a traced array's
    yield from attributes(path, instance_of(kind))


def module_lines(modules):
    names = [(m, name) for m in modules for name in sorted(vars(m)) if not name.startswith("_")]
    listed = {vars(m)[name] for m, name in names if inspect.isclass(vars(m)[name])}
    homes = {}
    for module, name in names:
        path, item = f"{module.__name__}.{name}", vars(module)[name]
        if not (inspect.isfunction(item) or (inspect.isclass(item) and is_ours(item))):
            yield path
        elif homes.setdefault(item, path) != path:
            yield f"{path} = {homes[item]}"
        elif inspect.isclass(item):
            yield from class_lines(path, item, listed, "".join(remarks(item, module.__name__)))
        else:
            yield f"{path}{signature(item)}{''.join(remarks(item, module.__name__))}"


def numpy_lines():
    for path in BEYOND_NUMPY:
        module, name = f"dualcast.{path}".rsplit(".", 1)
        yield f"{module}.{name}{signature(getattr(importlib.import_module(module), name))}"
    for ours, theirs in [(dc.numpy, np), (dc.numpy.fft, np.fft), (dc.numpy.linalg, np.linalg)]:
        added = set(vars(ours)) - set(dir(theirs))
        yield from (f"{ours.__name__}.{name}" for name in sorted(added) if not name.startswith("_"))


def command_lines():
    (commands,) = _parser()._subparsers._group_actions
    for command, parser in commands.choices.items():
        words = ["/".join(a.option_strings) or a.dest.upper() for a in parser._actions[1:]]
        yield " ".join(["python -m dualcast", command, *words])


def variable_lines(modules):
    files = {file for m in modules for file in Path(m.__file__).parent.rglob("*.py")}
    found = {name for f in files for name in re.findall(r'"(DUALCAST_\w+)"', f.read_text("utf-8"))}
    return [f"${name}" for name in sorted(found)]


def lines():
    modules = [importlib.import_module(name) for name in MODULES]
    yield from module_lines(modules)
    yield from numpy_lines()
    for path, item in sorted(returned().items()):
        yield from members(path, type(item), ())
        yield from attributes(path, item)
    yield from command_lines()
    yield from variable_lines(modules)


if __name__ == "__main__":
    print(*lines(), sep="\n")
