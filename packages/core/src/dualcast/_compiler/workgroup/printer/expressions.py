"""The basic elementwise operations as C, with NumPy's meaning and no undefined behaviour.

A rule is a template over the operands ``a``, ``b`` and ``c``. One that fits on a line is printed in
place, and one of several lines becomes a helper function.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from dualcast._base.types import DType
from dualcast._compiler.workgroup.printer.writer import CWriter, c_type

Rule: TypeAlias = str | tuple[str, ...]

_ORDERED: dict[str, Rule] = {
    "equal": "{a} == {b}",
    "not_equal": "{a} != {b}",
    "less": "{a} < {b}",
    "less_equal": "{a} <= {b}",
    "maximum": "{a} > {b} ? {a} : {b}",
    "minimum": "{a} < {b} ? {a} : {b}",
}

_FLOAT: dict[str, Rule] = {
    **_ORDERED,
    "add": "{a} + {b}",
    "subtract": "{a} - {b}",
    "multiply": "{a} * {b}",
    "divide": "{a} / {b}",
    "square": "{a} * {a}",
    "negative": "-{a}",
    "absolute": "fabs{f}({a})",
    **{name: name + "{f}({a})" for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    "copysign": "copysign{f}({a}, {b})",
    "fma": "fma{f}({a}, {b}, {c})",
    "sign": ("return a > 0 ? {one} : a < 0 ? -{one} : a + {zero};",),
    "maximum": ("return (a > b) | (a != a) ? a : b;",),
    "minimum": ("return (a < b) | (a != a) ? a : b;",),
    "isnan": "{a} != {a}",
    "isinf": "({a} > {largest}) | ({a} < -{largest})",
    "isfinite": "({a} <= {largest}) & ({a} >= -{largest})",
    "signbit": "{bits_a} >= {sign_bit}",
    "times": ("return {bits_a} == {sign_bit} ? a : a * b + {zero};",),
    "scale": (
        "const bool unselected = ({bits_a} == {sign_bit}) | ({bits_b} == {sign_bit});",
        "return unselected ? -{zero} : a * b + {zero};",
    ),
}

# C leaves signed overflow undefined, and widens small types to a signed one. So what can overflow
# is done in W, an unsigned type of at least 32 bits.
_UNSIGNED: dict[str, Rule] = {
    **_ORDERED,
    "add": "({T})(({W}){a} + ({W}){b})",
    "subtract": "({T})(({W}){a} - ({W}){b})",
    "multiply": "({T})(({W}){a} * ({W}){b})",
    "square": "({T})(({W}){a} * ({W}){a})",
    "negative": "({T})(0 - ({W}){a})",
    "absolute": "{a}",
    "sign": "{a} != 0",
    "bitwise_and": "{a} & {b}",
    "bitwise_or": "{a} | {b}",
    "bitwise_xor": "{a} ^ {b}",
    "invert": "({T})~{a}",
    "left_shift": ("return ({W})b < {width} ? ({T})(({W})a << b) : 0;",),
    "right_shift": ("return ({W})b < {width} ? a >> b : 0;",),
    "floor_divide": ("return b == 0 ? 0 : a / b;",),
    "remainder": ("return b == 0 ? 0 : a % b;",),
    "fmod": ("return b == 0 ? 0 : a % b;",),
}

_SIGNED: dict[str, Rule] = {
    **_UNSIGNED,
    "absolute": ("return a < 0 ? ({T})(0 - ({W})a) : a;",),
    "sign": "({a} > 0) - ({a} < 0)",
    "right_shift": ("return a >> (({W})b < {width} ? b : {width} - 1);",),
    "floor_divide": (
        "if (b == 0 || b == -1) return ({T})(({W})a * ({W})b);",
        "return a / b - (a % b != 0 && (a < 0) != (b < 0));",
    ),
    "remainder": (
        "const {T} rest = b == 0 || b == -1 ? 0 : a % b;",
        "return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;",
    ),
    "fmod": ("return b == 0 || b == -1 ? 0 : a % b;",),
}

_BOOLEAN: dict[str, Rule] = {
    **_UNSIGNED,
    **dict.fromkeys(["add", "maximum"], "{a} | {b}"),
    **dict.fromkeys(["multiply", "minimum"], "{a} & {b}"),
    "invert": "!{a}",
}

#: A CPU's driver may fail to inline its own library, as PoCL 3.0 does on Zen, and a loop with a
#: call in it is not vectorised. Where each of these is one instruction, Clang's own are used.
_INSTRUCTIONS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")}
_INSTRUCTIONS |= {"fma": "fma", "absolute": "fabs"}
_HAS_INSTRUCTIONS = "defined(__clang__) && (defined(__FMA__) || defined(__aarch64__))"

_RULES = {"f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED, "b": _BOOLEAN}


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def literal(w: CWriter, number: np.generic) -> str:
    """A constant, exactly, that can be the operand of any operator."""
    dtype = number.dtype
    if dtype.kind == "b":
        return "true" if number else "false"
    if not isinstance(number, np.floating):
        return _integer(int(number.item()), dtype)
    if not np.isfinite(number):
        bits = _unsigned(dtype)
        return bitcast(w, f"{number.view(bits).item():#x}u", bits, dtype)
    # These are the shortest digits that read back as this very number.
    digits = np.format_float_scientific(number, trim="-")
    if number == 0 or 1e-4 <= abs(number.item()) < 1e9:
        digits = np.format_float_positional(number, trim="0")
    text = digits + "f" * (dtype.itemsize == 4)
    return f"({text})" if np.signbit(number) else text


def _integer(value: int, dtype: DType) -> str:
    if value < 0:  # the lowest integer has no positive literal to negate
        text = f"{value + 1} - 1" if value == np.iinfo(dtype).min else str(value)
        return f"({text})"
    return f"{value}u" if dtype.kind == "u" and dtype.itemsize >= 4 else str(value)


def _words(w: CWriter, dtype: DType, args: Sequence[str]) -> dict[str, str]:
    """What the templates may name."""
    words = dict(zip("abc", args))
    if dtype.kind != "f":
        wide = f"u{8 * max(dtype.itemsize, 4)}"
        return {**words, "T": c_type(dtype), "W": wide, "width": str(8 * dtype.itemsize)}
    numbers = {"zero": 0, "one": 1, "largest": np.finfo(dtype).max}
    return {
        **words,
        **{name: literal(w, dtype.type(number)) for name, number in numbers.items()},
        **{f"bits_{name}": bitcast(w, x, dtype, _unsigned(dtype)) for name, x in words.items()},
        "f": w.dialect.float32_suffix if dtype.itemsize == 4 else "",
        "sign_bit": f"{1 << 8 * dtype.itemsize - 1:#x}u",
    }


def apply(w: CWriter, op: str, dtype: DType, *args: str) -> str:
    """An operation whose operands all have this dtype."""
    rule, kind = _RULES[dtype.kind][op], c_type(dtype)
    names = list("abc"[: len(args)])
    if w.target.is_cpu and dtype.kind == "f" and op in _INSTRUCTIONS:
        own = f"__builtin_{_INSTRUCTIONS[op]}{'f' * (dtype.itemsize == 4)}({', '.join(names)})"
        rule = f"#if {_HAS_INSTRUCTIONS}", f"return {own};", "#else", f"return {rule};", "#endif"
    if isinstance(rule, str):
        return rule.format_map(_words(w, dtype, args))
    body = [line.format_map(_words(w, dtype, names)) for line in rule]
    parameters = ", ".join(f"{kind} {name}" for name in names)
    return f"{w.helper(kind, f'{op}_{kind}', parameters, *body)}({', '.join(args)})"


def bitcast(w: CWriter, x: str, source: DType, target: DType) -> str:
    if (source.kind == "f") == (target.kind == "f"):
        return f"({c_type(target)}){x}"
    wide = source.itemsize == 8
    if target.kind == "f":
        return w.dialect.from_bits[wide].format(f"({c_type(_unsigned(source))}){x}")
    bits = w.dialect.to_bits[wide].format(x)
    return bits if target.kind == "u" else f"({c_type(target)}){bits}"


def convert(w: CWriter, x: str, source: DType, target: DType) -> str:
    if target.kind == "b":
        return f"{x} != 0"
    if source.kind != "f" or target.kind == "f":
        return f"({c_type(target)}){x}"
    # C leaves it undefined out of range, so such values get what x86 gives them.
    through = np.dtype(np.int32 if np.can_cast(target, np.int32) else np.int64)
    limit = literal(w, source.type(2.0 ** (8 * through.itemsize - 1)))
    lowest = _integer(-(1 << 8 * through.itemsize - 1), through)
    size = apply(w, "absolute", source, "a")
    body = [f"return {size} < {limit} ? ({c_type(through)})a : {lowest};"]
    if target == np.uint64:
        body.insert(0, f"if (a >= {limit} && a < 2 * {limit}) return (u64)a;")
    name = f"{c_type(target)}_from_{c_type(source)}"
    return f"{w.helper(c_type(target), name, f'{c_type(source)} a', *body)}({x})"


def libm(w: CWriter, function: str, dtype: DType, *args: str) -> str:
    """The math library's function: in float64, as on the host, where the device has that."""
    if w.target.limits.float64:
        return f"({c_type(dtype)}){function}({', '.join(f'(double){x}' for x in args)})"
    return f"{function}{w.dialect.float32_suffix}({', '.join(args)})"
