"""Public names and signatures last for ever: a released line is never removed or narrowed.

After adding a name, run ``python tools/list_public_names.py > tests/public_names.txt``.
"""

import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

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
