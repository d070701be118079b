"""The accumulators of reductions, with compensated float sums."""

from __future__ import annotations

import numpy as np

from dualcast._base.types import DType
from dualcast._compiler.workgroup.printer.expressions import apply, literal
from dualcast._compiler.workgroup.printer.writer import CWriter, c_type, stored_type

_COMBINERS = {"sum": "add", "max": "maximum", "min": "minimum"}


def _neutral(op: str, dtype: DType) -> np.generic:
    if op == "sum":
        return dtype.type(-0.0)
    if dtype.kind == "b":
        return dtype.type(op == "min")
    if dtype.kind == "f":
        return dtype.type(np.inf if op == "min" else -np.inf)
    return dtype.type(np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min)


class CAccumulator:
    """A private variable, or an array of ``size`` of them, that values are combined into.

    A ``compensated`` float sum also adds up what each addition rounds away. So it does not drift,
    however long it is, and needs no wider type.
    """

    def __init__(
        self, w: CWriter, name: str, op: str, dtype: DType, size: int = 0, compensated: bool = True
    ) -> None:
        self.w, self.name, self.op, self.dtype = w, name, op, dtype
        self.neutral = literal(w, _neutral(op, dtype))
        self._compensated = compensated and op == "sum" and dtype.kind == "f"
        names = [name, f"{name}_lost"][: 1 + self._compensated]
        extent = f"[{size}]" if size else ""
        w.declare(f"{stored_type(dtype)} {', '.join(x + extent for x in names)};")

    def _places(self, index: str) -> tuple[str, str]:
        subscript = f"[{index}]" if index else ""
        return self.name + subscript, f"{self.name}_lost{subscript}"

    def combined(self, a: str, b: str) -> str:
        return apply(self.w, _COMBINERS[self.op], self.dtype, a, b)

    def reset(self, index: str = "") -> None:
        total, lost = self._places(index)
        self.w.line(f"{total} = {self.neutral};" + f" {lost} = 0;" * self._compensated)

    def add(self, value: str, index: str = "") -> None:
        total, lost = self._places(index)
        if self._compensated:
            self.w.line(f"{lost} += {self._rounding()}({total}, {value});")
        self.w.line(f"{total} = {self.combined(total, value)};")

    def value(self, index: str = "") -> str:
        total, lost = self._places(index)
        return f"{self._restored()}({total}, {lost})" if self._compensated else total

    def _rounding(self) -> str:
        kind = c_type(self.dtype)
        return self.w.helper(
            kind,
            f"rounding_{kind}",
            f"{kind} a, {kind} b",
            f"const {kind} sum = a + b, taken = sum - a;",
            "return (a - (sum - taken)) + (b - taken);",
        )

    def _restored(self) -> str:
        # What is lost is NaN once the total is infinite, and adding a zero would spoil a -0.0.
        kind, size = c_type(self.dtype), apply(self.w, "absolute", self.dtype, "lost")
        body = f"return {size} > 0 ? total + lost : total;"
        return self.w.helper(kind, f"restored_{kind}", f"{kind} total, {kind} lost", body)

    def across(self, value: str, place: str, count: str, step: str) -> str:
        """Combines the values of ``count`` work-items, ``step`` apart, by halves in local memory.

        The whole group must get here. The result is that of the one whose ``place`` is 0.
        """
        w, kind = self.w, stored_type(self.dtype)
        shared = w.local_array(f"shared_{kind}", self.dtype, w.group_size)
        name = w.helper(
            kind,
            f"{self.op}_across_{c_type(self.dtype)}",
            f"{w.dialect.local_pointer}{kind}* own, {kind} value, int place, int count, int step",
            "*own = value;",
            w.dialect.barrier,
            "for (int part = count / 2; part > 0; part /= 2) {",
            f"  if (place < part) *own = {self.combined('*own', 'own[part * step]')};",
            f"  {w.dialect.barrier}",
            "}",
            "return *own;",
        )
        return f"{name}({shared} + item, {value}, {place}, {count}, {step})"
