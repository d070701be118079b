"""The C for the elements that passes take, which are in registers or else in memory."""

from __future__ import annotations

from collections.abc import Sequence

from dualcast._compiler.workgroup.passes import Access, Pass
from dualcast._compiler.workgroup.printer.writer import CWriter, added, c_type
from dualcast._ir import kernel as ir
from dualcast._ir.graph import Var


class Accesses:
    """Prints for the current ``row`` and ``column``. A work-item has ``own`` columns of a row."""

    def __init__(self, w: CWriter, pointers: dict[Var, str], own: int = 0) -> None:
        self.w, self.pointers, self._own = w, pointers, own
        #: The register, or the array of them, for each access that is kept.
        self.kept: dict[Access, str] = {}
        self._numbers: dict[int, str] = {}

    def keep(self, access: Access, *prefixes: str) -> None:
        """Declares its register, and another for each prefix."""
        assert access.array
        name = self.kept.setdefault(access, f"kept{len(self.kept)}")
        extent = f"[{self._own}]" if access.along else ""
        for prefix in ("", *prefixes):
            self.w.declare(f"{c_type(access.array.dtype)} {prefix}{name}{extent};")

    def element(self, access: Access, *terms: str) -> str:
        if access in self.kept and not terms:
            return self.kept[access] + ("[own]" if access.along else "")
        return self.in_memory(access, *terms)

    def in_memory(self, access: Access, *terms: str) -> str:
        assert access.array
        return f"{self.pointers[access.array]}[{added(self.index(access), *terms)}]"

    def index(self, access: Access) -> str:
        spans = [abs(stride) * extent for extent, stride in access.rows]
        along = abs(access.along) * self._own * self.w.group_size
        self.w.reaches(2 * (abs(access.offset) + sum(spans) + along))  # subscripts add no more
        terms, rest = [self.number(access.offset) if access.offset else ""], "row"
        for axis, (extent, stride) in reversed([*enumerate(access.rows)]):
            terms.append(self._scaled(f"{rest} % {self.number(extent)}" if axis else rest, stride))
            rest = f"{rest} / {self.number(extent)}" if axis else ""
        return added(*terms, self._scaled("column", access.along))

    def _scaled(self, index: str, stride: int) -> str:
        return self.w.scaled(index, self._name(stride), stride)

    def number(self, value: int) -> str:
        return self.w.number(self._name(value), value)

    def _name(self, value: int) -> str:
        return self._numbers.setdefault(value, f"number{len(self._numbers)}")


class PassElements:
    """Where the statements of one pass find their elements."""

    def __init__(self, accesses: Accesses, each: Pass) -> None:
        self.w, self._accesses, self._pass = accesses.w, accesses, each

    def position(self, statement: ir.Position) -> str:
        return self._accesses.index(self._pass.access(None, statement.at))

    def element(
        self,
        buffer: int,
        at: ir.Affine,
        subscripts: Sequence[ir.Subscript] = (),
        values: Sequence[str] = (),
    ) -> str:
        number = self._accesses.number
        self.w.reaches(2 * sum(abs(s.stride) * s.extent for s in subscripts))
        terms = [
            f"{self.w.clamped(value, number(s.extent - 1))} * {number(s.stride)}"
            for s, value in zip(subscripts, values)
        ]
        return self._accesses.element(self._pass.access(buffer, at), *terms)
