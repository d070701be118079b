"""No name or string of the user's gets into a kernel's source, a cache's file name or ``exec``."""

import builtins
import collections
import json
import math
import re
import types

import numpy as np
import pytest

import dualcast as dc
from backend_cupy.support import real_or_simulated
from core.compiler.workgroup.support import fresh
from dualcast._backend import disk_cache
from dualcast._backend.registry import registry
from dualcast._compiler.workgroup import programs
from dualcast._engine.guards import slots
from dualcast.extend import register_backend
from dualcast_numpy._native import jit

MARK = "zqzq"
TEXT = f"{MARK}\"'\n*/ // %s %0 @main {{0}} \\ #define é中 ../kernel void return; {MARK}"


def renamed(function):
    """The same function, with all its names and strings, and its file's, changed for the worse."""
    code = function.__code__

    def each(names):
        return tuple(TEXT + name for name in names)

    code = code.replace(
        co_name=TEXT,
        co_qualname=TEXT,
        co_filename=TEXT,
        co_varnames=each(code.co_varnames),
        co_freevars=each(code.co_freevars),
        co_names=each(code.co_names),
        co_consts=tuple(TEXT + c if isinstance(c, str) else c for c in code.co_consts),
    )
    space = {TEXT + name: value for name, value in (vars(builtins) | globals()).items()}
    return types.FunctionType(code, space | {"__name__": TEXT}, TEXT, None, function.__closure__)


def model(shift):
    """A loss and its scalar function. No other ``shift`` has the same kernels."""
    holder = type(TEXT, (), {})()
    vars(holder).update({TEXT + "gain": 1.5, TEXT + "table": {TEXT + "key": np.arange(4.0)}})
    log = math.log

    def squared(x):
        return x * x

    squared.__name__ = squared.__qualname__ = squared.__module__ = squared.__doc__ = TEXT
    square = dc.scalar_rule(lambda y, x: 2 * x)(squared)

    def scalar(x):
        """A docstring."""
        if x > 50:
            raise AssertionError("message")
        if x < -50:
            raise ValueError(f"low {x}")
        for _ in range(int(x) % 3):
            x = x + holder.gain
        return log(shift + square(x)) + holder.table["key"][int(x) % 4]

    scalar = renamed(scalar)
    return scalar, lambda tree: {TEXT: dc.broadcast(scalar, tree[TEXT], strategy="fused").sum()}


@pytest.fixture
def generated(monkeypatch, tmp_path):
    """All that is given to LLVM, to a device's compiler and to ``exec``, by where it went."""
    found = collections.defaultdict(list)
    build, text = jit._object_file, programs.program_text

    def note(kind, source):
        found[kind].append(source)
        return source

    monkeypatch.setenv("DUALCAST_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "_object_file", lambda ir, *args: build(note("host", ir), *args))
    monkeypatch.setattr(programs, "program_text", lambda *args: note("device", text(*args)))
    monkeypatch.setattr(slots, "exec", lambda s, names: exec(note("exec", s), names), False)
    return found


@pytest.fixture(params=["numpy", "opencl", "cupy"])
def device(request):
    if request.param == "numpy":
        yield "numpy"
    elif request.param == "opencl":
        pytest.importorskip("pyopencl")
        register_backend(fresh(name=TEXT))
        yield TEXT
        del registry.backends[TEXT]
    else:
        with real_or_simulated():
            yield "cupy"


def test_names_and_messages_stay_out_of_generated_code(device, generated, tmp_path):
    scalar, loss = model(shift=7919 + len(device))
    x = np.linspace(0.1, 9.3, 40)
    step = dc.jit(dc.value_and_grad(lambda tree: loss(tree)[TEXT]))
    for _ in range(10):  # often enough for its guard to be compiled
        value, slopes = step({TEXT: dc.to_device(x, device)})
    np.testing.assert_allclose(dc.to_numpy(value), sum(map(scalar, x)))
    expected = [(scalar(v + 1e-6) - scalar(v - 1e-6)) / 2e-6 for v in x]
    np.testing.assert_allclose(dc.to_numpy(slopes[TEXT]), expected, 1e-4)
    for bad, kind, message in ((60, AssertionError, "message"), (-60, ValueError, "low -")):
        with pytest.raises(kind, match=re.escape(TEXT + message)):
            dc.to_numpy(step({TEXT: dc.to_device(x + bad, device)})[0])

    assert generated["exec"]
    assert generated["host" if device == "numpy" else "device"]
    assert not any(MARK in source for sources in generated.values() for source in sources)
    assert MARK not in dc.explain(scalar, dc.to_device(x, device)).source
    names = [path.name for path in tmp_path.rglob("*")]
    assert names
    assert all(re.fullmatch(r"[0-9a-f]{64}" + disk_cache._SUFFIX, name) for name in names)


@pytest.mark.parametrize("name", [TEXT, "class", "x=print(1)", "", "_cls", "\uff4eone", "\uff42b"])
def test_names_in_a_file_do_not_become_code(name, tmp_path, capsys):
    """``namedtuple`` compiles its field names, and Python reads a wide letter as the plain one."""
    path = tmp_path / "pair.safetensors"
    dc.save(path, collections.namedtuple("Zname", "zfield bb")(np.ones(2), np.zeros(2)))
    saved = path.read_bytes()
    end = 8 + int.from_bytes(saved[:8], "little")
    header = json.loads(saved[8:end])
    for old in ("Zname", "zfield"):
        layout = header["__metadata__"]
        header["__metadata__"] = {
            key: text.replace(f'"{old}"', json.dumps(name)) for key, text in layout.items()
        }
        assert header["__metadata__"] != layout
    header[name] = header.pop("zfield")
    header["__metadata__"]["dualcast_format_version"] = "1"  # which has no checksum to forge
    del header["__metadata__"]["dualcast_checksum"]
    changed = json.dumps(header).encode()
    path.write_bytes(len(changed).to_bytes(8, "little") + changed + saved[end:])
    np.testing.assert_array_equal(dc.load(path), [np.ones(2), np.zeros(2)])
    assert not capsys.readouterr().out
