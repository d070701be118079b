"""The accumulators of reductions, with compensated float sums."""

from __future__ import annotations

import numpy as np

from dualcast._base.types import DType
from dualcast._compiler.workgroup.printer.expressions import apply, literal
from dualcast._compiler.workgroup.printer.writer import WARP, CWriter, c_type, stored_type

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

    def across(self, value: str, count: str, step: str) -> str:
        """Combines the values of ``count`` work-items, ``step`` apart. Both are powers of two.

        The whole group must get here, and each of those work-items gets the same result.
        """
        w, kind = self.w, stored_type(self.dtype)
        shared = w.local_array(f"shared_{kind}", self.dtype, w.group_size)
        can_shuffle = w.dialect.shuffle and w.group_size >= WARP
        name = w.helper(
            kind,
            f"{self.op}_across_{c_type(self.dtype)}",
            f"{w.dialect.local_pointer}{kind}* all, {kind} value, int item, int span, int step",
            *(self._by_shuffles() if can_shuffle else self._by_halves()),
        )
        return f"{name}({shared}, {value}, item, {count} * {step}, {step})"

    def _by_halves(self) -> list[str]:
        barrier, pair = self.w.dialect.barrier, self.combined("all[item]", "all[item + part]")
        return [
            "all[item] = value;",
            barrier,
            "for (int part = span / 2; part >= step; part /= 2) {",
            f"  if ((item & (span - 1)) < part) all[item] = {pair};",
            f"  {barrier}",
            "}",
            "value = all[(item & -span) + (item & (step - 1))];",
            barrier,
            "return value;",
        ]

    def _by_shuffles(self) -> list[str]:
        """Within a warp, as a butterfly in registers. Then the warps meet in local memory."""
        dialect, pair = self.w.dialect, self.combined("value", "other")
        if self.op != "sum":  # of 0.0 and -0.0, both sides must choose the same
            pair = f"item & part ? ({self.combined('other', 'value')}) : ({pair})"
        other = dialect.shuffle.format("value", "item ^ part")
        return [
            "int part = step;",
            f"for (; part < {WARP} && part < span; part *= 2) {{",
            f"  const {stored_type(self.dtype)} other = {other};",
            f"  value = {pair};",
            "}",
            "if (part < span) {",
            "  const int first = (item & -span) + (item & (step - 1));",
            "  all[item] = value;",
            f"  {dialect.barrier}",
            "  value = all[first];",
            "  for (int i = first + part; i < first + span; i += part)",
            f"    value = {self.combined('value', 'all[i]')};",
            f"  {dialect.barrier}",
            "}",
            "return value;",
        ]
