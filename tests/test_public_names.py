"""Public names and signatures last for ever: a released line is never removed or narrowed.

After adding a name, run ``python tools/list_public_names.py > tests/public_names.txt``.
"""

import inspect
import pickle
import pkgutil
import subprocess
import sys
import traceback
import typing
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc
import dualcast.extend
import dualcast_layers as nn

TESTS = Path(__file__).parent
PINNED = (TESTS / "public_names.txt").read_text().splitlines()


def test_the_code_has_the_pinned_names_and_no_others():
    script = TESTS.parent / "tools" / "list_public_names.py"
    found = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, text=True, check=True)
    assert found.stdout.splitlines() == PINNED, __doc__


def test_each_has_a_docstring_and_a_public_module():
    assert [line for line in PINNED if "  # " in line] == []


@pytest.mark.parametrize(
    "package",
    ["dualcast", "dualcast.extend", "dualcast_layers"]
    + [f"dualcast_{backend}" for backend in ("cupy", "numpy", "opencl")],
)
def test_no_public_module_is_left_out(package):
    found = pkgutil.iter_modules(pkgutil.resolve_name(package).__path__)
    assert {f"{package}.{m.name}" for m in found if not m.name.startswith("_")} <= set(PINNED)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("dualcast.ShapeError", lambda: dc.jit(np.add)(np.ones(2), np.ones(3))),
        ("dualcast.TracingError", lambda: dc.jit(lambda x: x if x > 0 else -x)(1.0)),
        ("numpy.linalg.LinAlgError", lambda: dc.vjp(np.linalg.inv, np.zeros((2, 2)))),
    ],
)
def test_a_traceback_names_a_class_that_catches_the_error(name, call):
    with pytest.raises(pkgutil.resolve_name(name)) as raised:
        call()
    assert traceback.format_exception_only(raised.value)[0].startswith(f"{name}: ")
    twin = pickle.loads(pickle.dumps(raised.value))
    assert (type(twin), str(twin)) == (pkgutil.resolve_name(name), str(raised.value))


@pytest.mark.parametrize("module", [dc, dc.extend, dc.numpy, dc.random, dc.testing, nn])
def test_annotations_can_be_resolved(module):
    found = [getattr(module, name) for name in module.__all__]
    ours = [x for x in found if str(getattr(x, "__module__", "")).startswith("dualcast")]
    classes = list(filter(inspect.isclass, ours))
    methods = [x for kind in classes for x in vars(kind).values()]
    hints = map(typing.get_type_hints, [*classes, *filter(inspect.isfunction, ours + methods)])
    assert not any(isinstance(hint, str) for found in hints for hint in found.values())
