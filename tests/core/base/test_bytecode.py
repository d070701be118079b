"""Supporting another version of Python must touch only ``_base/bytecode``."""

import ast
import dis
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc
from dualcast._base.bytecode.assembler import assembled
from dualcast._base.bytecode.instructions import read_instructions

PACKAGES = Path(__file__).parents[3] / "packages"
PREFIX = "dualcast._base.bytecode"
FORBIDDEN_IMPORTS = re.compile(
    rf"(dis|_?opcode|{PREFIX}\.(instructions|assembler|versions\.VERSION))(\..*)?"
    rf"|{PREFIX}\.frames\.(written_instructions|index_at|instruction_at)"
)
FORBIDDEN_NAMES = {
    *("version_info", "hexversion", "python_version_tuple", "opname"),
    *("co_code", "co_exceptiontable", "co_linetable", "co_lnotab", "co_positions"),
}
#: The families of opcodes, since this Python's ``dis`` does not know the other versions' names.
OPCODE = re.compile(r"(LOAD|STORE|DELETE|BINARY|UNARY|COMPARE|CALL|JUMP|POP|PUSH|BUILD)_[A-Z_]*")


def version_dependent(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names):
                yield from filter(FORBIDDEN_IMPORTS.fullmatch, [x.name for x in names])
            case ast.ImportFrom(module=module, names=names):
                imported = [f"{module}.{x.name}" for x in names]
                yield from filter(FORBIDDEN_IMPORTS.fullmatch, imported)
            case ast.Attribute(attr=name) | ast.Name(id=name) if name in FORBIDDEN_NAMES:
                yield name
            case ast.Constant(value=str(text)) if text in dis.opmap or OPCODE.fullmatch(text):
                yield text


def test_no_other_source_depends_on_the_version_of_python():
    files = [f for f in PACKAGES.glob("*/src/**/*.py") if f.parent.name != "bytecode"]
    found = {f.name: uses for f in files if (uses := [*version_dependent(f.read_text("utf-8"))])}
    assert len(files) > 100 and found == {}


@pytest.mark.parametrize(
    "source",
    [
        "import dis",
        "from opcode import opmap",
        f"from {PREFIX} import instructions",
        f"from {PREFIX}.versions import VERSION",
        "sys.version_info >= (3, 12)",
        "frame.f_code.co_code[0]",
        "name == 'LOAD_METHOD'",
    ],
)
def test_the_search_finds(source):
    assert len([*version_dependent(source)]) == 1


def test_reading_and_assembling_gives_the_same_code():
    body = "".join(f"            total += x * {i}.5\n" for i in range(300))  # needs prefixes
    source = (
        f"def f(xs):\n    for x in xs:\n        try:\n{body}        except E:\n            break"
    )
    original = compile(source, "<test>", "exec").co_consts[0]
    steps = read_instructions(original)
    copy = assembled(original, steps, [[step] for step in steps])
    assert copy.co_code == original.co_code
    assert copy.co_exceptiontable == original.co_exceptiontable
    assert [*copy.co_positions()] == [*original.co_positions()]


def test_passing_a_comparison_to_str_does_not_warn():
    def f(x):
        str(x == 2.0)
        return x * x

    with warnings.catch_warnings(action="error"):
        assert dc.grad(f)(np.float64(2)) == 4
