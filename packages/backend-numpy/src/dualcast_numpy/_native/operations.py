"""The basic operations on vectors and scalars, with NumPy's meaning and no fast-math flags."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast.extend import kernel
from dualcast_numpy._native.builder import Builder, Type, Value, constant

DType: TypeAlias = np.dtype[Any]
Rule: TypeAlias = Callable[..., Value]


def element(dtype: DType) -> str:
    """The LLVM type that holds this dtype in a register."""
    if dtype.kind == "f":
        return {"f": "float", "d": "double"}[dtype.char]
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def literal(number: np.generic, lanes: int) -> Value:
    kind = Type(element(number.dtype), lanes)
    if number.dtype.kind != "f":
        return constant(kind, int(number.item()))
    # LLVM spells floats of both widths by the bits of the equal double.
    return constant(kind, "0x" + struct.pack(">d", number.item()).hex())


def _instruction(op: str) -> Rule:
    return lambda b, x, y: b.binary(op, x, y)


def _comparison(predicate: str) -> Rule:
    return lambda b, x, y: b.compare(predicate, x, y)


def _intrinsic(name: str) -> Rule:
    return lambda b, *args: b.intrinsic(name, *args)


def _bits(b: Builder, x: Value) -> Value:
    return b.cast("bitcast", x, x.type.of("i32" if x.type.element == "float" else "i64"))


def _infinity(x: Value) -> Value:
    return constant(x.type, "0x7ff0000000000000")


def _is_selected(b: Builder, x: Value) -> Value:
    """Whether ``x`` is anything but -0.0."""
    bits = _bits(b, x)
    return b.compare("ne", bits, 1 << int(bits.type.element[1:]) - 1)


def _chain_product(b: Builder, x: Value, y: Value, selected: Value) -> Value:
    product = b.binary("fadd", b.binary("fmul", x, y), 0)
    return b.select(selected, product, constant(x.type, -0.0))


def _scale(b: Builder, x: Value, y: Value) -> Value:
    return _chain_product(b, x, y, b.binary("and", _is_selected(b, x), _is_selected(b, y)))


def _float_extreme(predicate: str) -> Rule:
    def rule(b: Builder, x: Value, y: Value) -> Value:
        # The inner select is one instruction on x86, and gives y if either is NaN.
        return b.select(b.compare("uno", x, x), x, b.select(b.compare(predicate, x, y), x, y))

    return rule


def _float_sign(b: Builder, x: Value) -> Value:
    unit = b.intrinsic("copysign", constant(x.type, 1.0), x)
    return b.select(b.compare("one", x, 0), unit, b.binary("fadd", x, 0))


def _too_far(b: Builder, count: Value) -> Value:
    return b.compare("uge", count, int(count.type.element[1:]))


def _shift_in_zeros(op: str) -> Rule:
    return lambda b, x, n: b.select(_too_far(b, n), constant(x.type, 0), b.binary(op, x, n))


def _shift_in_signs(b: Builder, x: Value, count: Value) -> Value:
    return b.binary("ashr", x, b.intrinsic("umin", count, int(x.type.element[1:]) - 1))


def _divisor(b: Builder, y: Value) -> Value:
    """1 in place of the signed divisors that can trap: 0 and -1."""
    return b.select(b.compare("ugt", b.add(y, 1), 1), y, 1)


def _rounds_up(b: Builder, rest: Value, y: Value) -> Value:
    """Whether the truncated quotient that left this remainder is above the floor."""
    opposite = b.compare("slt", b.binary("xor", rest, y), 0)
    return b.binary("and", b.compare("ne", rest, 0), opposite)


def _floor_divide(b: Builder, x: Value, y: Value) -> Value:
    safe = _divisor(b, y)
    quotient = b.binary("sdiv", x, safe)
    rest = b.sub(x, b.mul(quotient, safe))
    floor = b.sub(quotient, b.cast("zext", _rounds_up(b, rest, y), x.type))
    return b.select(b.compare("eq", safe, y), floor, b.mul(x, y))


def _remainder(b: Builder, x: Value, y: Value) -> Value:
    rest = b.binary("srem", x, _divisor(b, y))
    return b.select(_rounds_up(b, rest, y), b.add(rest, y), rest)


def _unsigned_remainder(b: Builder, x: Value, y: Value) -> Value:
    return b.binary("urem", x, b.intrinsic("umax", y, 1))


def _unsigned_divide(b: Builder, x: Value, y: Value) -> Value:
    return b.select(b.compare("ne", y, 0), b.binary("udiv", x, b.intrinsic("umax", y, 1)), 0)


_FLOAT: dict[str, Rule] = {
    "add": _instruction("fadd"),
    "subtract": _instruction("fsub"),
    "multiply": _instruction("fmul"),
    "divide": _instruction("fdiv"),
    "negative": lambda b, x: b.emit(x.type, f"fneg {x}"),
    "absolute": _intrinsic("fabs"),
    **{name: _intrinsic(name) for name in ("copysign", "sqrt", "floor", "ceil", "trunc", "fma")},
    "muladd": _intrinsic("fmuladd"),
    "rint": _intrinsic("rint"),
    "sign": _float_sign,
    "maximum": _float_extreme("ogt"),
    "minimum": _float_extreme("olt"),
    "equal": _comparison("oeq"),
    "not_equal": _comparison("une"),
    "less": _comparison("olt"),
    "less_equal": _comparison("ole"),
    "isnan": lambda b, x: b.compare("uno", x, x),
    "isinf": lambda b, x: b.compare("oeq", b.intrinsic("fabs", x), _infinity(x)),
    "isfinite": lambda b, x: b.compare("olt", b.intrinsic("fabs", x), _infinity(x)),
    "signbit": lambda b, x: b.compare("slt", _bits(b, x), 0),
    "scale": _scale,
    "times": lambda b, t, p: _chain_product(b, t, p, _is_selected(b, t)),
}

_UNSIGNED: dict[str, Rule] = {
    "add": _instruction("add"),
    "subtract": _instruction("sub"),
    "multiply": _instruction("mul"),
    "negative": lambda b, x: b.sub(constant(x.type, 0), x),
    "absolute": lambda b, x: x,
    "sign": lambda b, x: b.intrinsic("umin", x, 1),
    "maximum": _intrinsic("umax"),
    "minimum": _intrinsic("umin"),
    "equal": _comparison("eq"),
    "not_equal": _comparison("ne"),
    "less": _comparison("ult"),
    "less_equal": _comparison("ule"),
    "bitwise_and": _instruction("and"),
    "bitwise_or": _instruction("or"),
    "bitwise_xor": _instruction("xor"),
    "invert": lambda b, x: b.binary("xor", x, -1),
    "left_shift": _shift_in_zeros("shl"),
    "right_shift": _shift_in_zeros("lshr"),
    "floor_divide": _unsigned_divide,
    "remainder": _unsigned_remainder,
    "fmod": _unsigned_remainder,
}

_SIGNED: dict[str, Rule] = {
    **_UNSIGNED,
    "absolute": lambda b, x: b.intrinsic("abs", x, constant(Type("i1"), 0)),
    "sign": lambda b, x: b.intrinsic("smax", b.least(x, 1), -1),
    "maximum": _intrinsic("smax"),
    "minimum": _intrinsic("smin"),
    "less": _comparison("slt"),
    "less_equal": _comparison("sle"),
    "right_shift": _shift_in_signs,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": lambda b, x, y: b.binary("srem", x, _divisor(b, y)),
}

_BOOLEAN: dict[str, Rule] = {
    **_UNSIGNED,
    **dict.fromkeys(["add", "maximum"], _instruction("or")),
    **dict.fromkeys(["multiply", "minimum"], _instruction("and")),
}

_RULES = {"f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED, "b": _BOOLEAN}


def apply(b: Builder, op: str, dtype: DType, *args: Value) -> Value:
    """An operation whose operands all have this dtype."""
    return _RULES[dtype.kind][op](b, *args)


def compute(b: Builder, s: kernel.Compute, args: Sequence[Value]) -> Value:
    """A statement's operation on these values, unless it is ``libm``."""
    match s.op:
        case "select":
            return b.select(*args)
        case "convert":
            return convert(b, args[0], s.args[0].dtype, s.out.dtype)
        case "bitcast":
            return b.cast("bitcast", args[0], args[0].type.of(element(s.out.dtype)))
    return apply(b, s.op, s.args[0].dtype, *args)


def convert(b: Builder, x: Value, source: DType, target: DType) -> Value:
    kind, wider = x.type.of(element(target)), target.itemsize > source.itemsize
    if target.kind == "b":
        return b.compare("une" if source.kind == "f" else "ne", x, 0)
    if source.kind == "f" and target.kind == "f":
        return b.cast("fpext" if wider else "fptrunc", x, kind)
    if source.kind == "f":
        return b.cast("trunc", _float_to_integer(b, x, target), kind)
    if target.kind == "f":
        return b.cast("sitofp" if source.kind == "i" else "uitofp", x, kind)
    if wider or source.kind == "b":
        return b.cast("sext" if source.kind == "i" else "zext", x, kind)
    return b.cast("trunc", x, kind)


def _float_to_integer(b: Builder, x: Value, target: DType) -> Value:
    """Goes through a signed type that holds the target's range, as C compilers do."""

    def cast(op: str, element: str) -> Value:
        # Out of range, LLVM's result is poison. Frozen, it is whatever the hardware gives.
        return b.emit(x.type.of(element), f"freeze {b.cast(op, x, x.type.of(element))}")

    if target == np.uint64:
        return b.select(b.compare("olt", x, 0), cast("fptosi", "i64"), cast("fptoui", "i64"))
    return cast("fptosi", "i32" if np.can_cast(target, np.int32) else "i64")
