"""Builds the text of one kernel function, and the numbers that it is launched with.

Every kernel takes its pointers, and then one struct of 64-bit integers by value: where each array
starts in its memory, and then sizes and strides. So the text holds no size and no offset.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dualcast._base.types import DType
from dualcast._compiler.workgroup.device import Geometry, Limits
from dualcast._compiler.workgroup.dialects import Dialect

#: Indices may be 32 bits wide below this. The rest of their range is room to step past an end.
_NARROW = 2**31 - 2**24
_NAME = "KERNEL"
#: The work-items in a group on a GPU, where it allows as many.
_GROUP_SIZE = 256
#: This many neighbouring work-items of a GPU run as one, and read whole cache lines.
WARP = 32
#: So many side by side still read whole sectors of memory.
FEWEST_LANES = 8


class DeviceTarget(NamedTuple):
    dialect: Dialect
    limits: Limits
    #: The code is a function that one group calls from a loop's kernel, for each tile in turn.
    in_loop: bool = False

    @property
    def is_cpu(self) -> bool:
        return self.limits.vector_lanes > 0

    @property
    def group_size(self) -> int:
        """A power of two."""
        most = 1 << self.limits.group_size.bit_length() - 1
        return 1 if self.is_cpu else min(most, _GROUP_SIZE)


class CFunction(NamedTuple):
    """The text of a kernel, as yet without a name, and of the helpers that it calls."""

    text: str
    helpers: tuple[str, ...]


class KernelCall(NamedTuple):
    """A function, and all of a launch but the arrays."""

    function: CFunction
    geometry: Geometry
    #: For each array, what is added to its offset.
    starts: tuple[int, ...]
    numbers: tuple[int, ...]
    #: The struct has no room among the arguments, so the kernel takes a pointer to it.
    indirect: bool
    #: The name, dtype and size of each local array that a function in a loop is to be given.
    local_arrays: tuple[tuple[str, DType, int], ...] = ()


def c_type(dtype: DType) -> str:
    """The type of a register."""
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def stored_type(dtype: DType) -> str:
    """The type in memory. OpenCL does not fix the size of ``bool``."""
    return "u8" if dtype.kind == "b" else c_type(dtype)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(least: int) -> int:
    return 1 << (max(least, 1) - 1).bit_length()


def has_float64(code: str) -> bool:
    return re.search(r"\bdouble\b", code) is not None


def program_text(dialect: Dialect, functions: dict[str, CFunction]) -> str:
    """One source that holds these functions under these names."""
    helpers = dict.fromkeys(text for function in functions.values() for text in function.helpers)
    kernels = [function.text.replace(_NAME, name) for name, function in functions.items()]
    code = "\n\n".join([*helpers, *kernels])
    extension = dialect.float64_prelude if has_float64(code) else ""
    return "\n".join([dialect.prelude, extension, code, ""])


class CWriter:
    def __init__(self, target: DeviceTarget) -> None:
        self.target, self.dialect = target, target.dialect
        self.group_size = target.group_size
        self.group_id = "group" if target.is_cpu or target.in_loop else self.dialect.group_id
        self.local_id = "0" if target.is_cpu else self.dialect.local_id
        self.lines: list[str] = []
        self._depth = 1
        self._pointers: dict[str, str] = {}
        self._starts: dict[str, int] = {}
        self._numbers: dict[str, int] = {}
        self._declarations: dict[str, None] = {}
        self._helpers: dict[str, str] = {}
        self._local_arrays: dict[str, tuple[str, DType, int]] = {}
        self._reach = 0

    def array(self, name: str, dtype: DType, written: bool = False, alone: bool = True) -> str:
        """The next array argument. Unless ``alone``, work-items share elements that they write."""
        element = ("" if written else "const ") + stored_type(dtype)
        # A GPU may read a restricted array through a cache that misses an earlier step's writes.
        alone &= self.target.is_cpu or not self.target.in_loop
        restrict = f" {self.dialect.restrict}" * alone
        self._pointers[name] = f"{self.dialect.global_pointer}{element}*{restrict} {name}"
        return name

    def rebase(self, array: str, offset: int) -> int:
        """Move an array's pointer to the first offset asked for, and give ``offset`` from there."""
        return offset - self._starts.setdefault(array, offset)

    def number(self, name: str, value: int) -> str:
        """An integer that is given at each launch."""
        assert self._numbers.setdefault(name, value) == value
        self.reaches(abs(value))
        return name

    def scaled(self, index: str, name: str, stride: int) -> str:
        """``index * stride``. The text depends only on whether the stride is 0, 1 or other."""
        if stride in (0, 1):
            return index if stride else ""
        return f"{index} * {self.number(name, stride)}"

    def reaches(self, magnitude: int) -> None:
        """Note how large an index can get."""
        self._reach = max(self._reach, magnitude)

    def declare(self, text: str) -> None:
        """A declaration at the top of the function."""
        self._declarations[text] = None

    def local_array(self, name: str, dtype: DType, size: int) -> str:
        if self.target.in_loop:  # only a kernel can declare one
            self._local_arrays[name] = name, dtype, size
        else:
            self.declare(f"{self.dialect.local_array}{stored_type(dtype)} {name}[{size}];")
        return name

    def helper(self, result: str, name: str, parameters: str, *body: str) -> str:
        """A function for the kernel to call. Equal names must have equal texts."""
        head = f"{self.dialect.helper} {result} {name}({parameters}) {{"
        self._helpers.setdefault(name, "\n".join([head, *(f"  {line}" for line in body), "}"]))
        return name

    def adopt(self, function: CFunction) -> str:
        """Add a function that was printed ``in_loop`` as a helper, and give its name."""
        name = f"step_{hashlib.sha256(function.text.encode()).hexdigest()[:16]}"
        self._helpers.update({text: text for text in function.helpers})
        self._helpers[name] = function.text.replace(_NAME, name)
        return name

    def line(self, *texts: str) -> None:
        self.lines += ["  " * self._depth + text for text in texts]

    def let(self, name: str, value: str, kind: str = "idx") -> str:
        self.line(f"const {kind} {name} = {value};")
        return name

    def barrier(self) -> None:
        self.line(self.dialect.barrier)

    def open(self, head: str) -> None:
        self.line(f"{head} {{")
        self._depth += 1

    def close(self) -> None:
        self._depth -= 1
        self.line("}")

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.open(head)
        yield
        self.close()

    def when(self, condition: str) -> contextlib.AbstractContextManager[None]:
        return self.block(f"if ({condition})")

    def loop(
        self, name: str, start: int | str, stop: int | str, step: int | str = 1
    ) -> contextlib.AbstractContextManager[None]:
        advance = f"{name}++" if step == 1 else f"{name} += {step}"
        return self.block(f"for (idx {name} = {start}; {name} < {stop}; {advance})")

    def unrolled(self, name: str, count: int) -> contextlib.AbstractContextManager[None]:
        self.line("#pragma unroll")
        return self.loop(name, 0, count)

    def vectorised(self, name: str, stop: int | str) -> contextlib.AbstractContextManager[None]:
        """A loop from 0 whose passes are independent. Compilers but Clang ignore the advice."""
        width = f"vectorize_width({self.target.limits.vector_lanes}) interleave_count(1)"
        self.line(f"#pragma clang loop vectorize(assume_safety) {width} unroll(disable)")
        return self.loop(name, 0, stop)

    def least(self, a: str, b: str) -> str:
        """The smaller of two indices."""
        name = self.helper("i64", "least", "i64 a, i64 b", "return a < b ? a : b;")
        return f"(idx){name}({a}, {b})"

    def clamped(self, index: str, last: str) -> str:
        """An index, brought into the range from 0 to ``last``."""
        body = "const i64 capped = index < last ? index : last;", "return capped > 0 ? capped : 0;"
        name = self.helper("i64", "clamped", "i64 index, i64 last", *body)
        return f"(idx){name}({index}, {last})"

    def split(self, number: str, digits: Sequence[tuple[str, int]]) -> None:
        """Unravel a flat index into these named indices and extents. The last is the fastest."""
        self.line(f"idx {digits[0][0]} = {number};")
        for name, base in reversed(digits[1:]):
            count = self.number(f"{name}_count", base)
            self.line(f"const idx {name} = {digits[0][0]} % {count}; {digits[0][0]} /= {count};")

    def finish(self, groups: int) -> KernelCall:
        self.reaches(groups)
        fields = [*(f"{name}_start" for name in self._pointers), *self._numbers]
        indirect = 8 * (len(self._pointers) + len(fields)) > self.target.limits.argument_bytes
        if self.target.in_loop:
            text = self._step(self._body([f"n[{i}]" for i in range(len(fields))]))
        else:
            struct = f"const {_NAME}_numbers"
            last = f"{self.dialect.global_pointer}{struct}* n" if indirect else f"{struct} n"
            values = [("n->" if indirect else "n.") + field for field in fields]
            text = [f"typedef struct {{ i64 {', '.join(fields)}; }} {_NAME}_numbers;"]
            text += self._definition(last, self._body(values))
        return KernelCall(
            CFunction("\n".join(text), tuple(self._helpers.values())),
            Geometry(groups, self.group_size),
            tuple([self._starts.get(name, 0) for name in self._pointers]),
            tuple(self._numbers.values()),
            indirect,
            tuple(self._local_arrays.values()),
        )

    def _body(self, values: Sequence[str]) -> list[str]:
        """``values`` read where each array starts, and then the numbers."""
        narrow = self._reach < _NARROW and not self.target.is_cpu
        targets = [f"{name} +=" for name in self._pointers]
        targets += [f"const idx {name} =" for name in self._numbers]
        top = [
            f"typedef {'i32' if narrow else 'i64'} idx;",
            *(f"{target} {value};" for target, value in zip(targets, values, strict=True)),
            *self._declarations,
        ]
        return [*(f"  {line}" for line in top), *self.lines]

    def _step(self, body: list[str]) -> list[str]:
        dialect, shared = self.dialect, self._local_arrays.values()
        parameters = [*self._pointers.values()]
        parameters += [f"{dialect.local_pointer}{stored_type(t)}* {name}" for name, t, _ in shared]
        head = self._apart() if self.target.is_cpu else dialect.helper
        return [
            f"{head} void {_NAME}(const i64 group,",
            *(f"    {parameter}," for parameter in parameters),
            f"    {dialect.global_pointer}const i64* n) {{",
            *body,
            "}",
        ]

    def _apart(self) -> str:
        # PoCL compiles three copies of a kernel, but only one of a function that is not inlined.
        advice = f"noinline, min_vector_width({32 * self.target.limits.vector_lanes})"
        return f"static __attribute__(({advice}))"

    def _definition(self, last: str, body: list[str]) -> list[str]:
        parameters = [
            *(f"    {pointer}," for pointer in self._pointers.values()),
            f"    {last}) {{",
        ]
        kernel = [f"{self.dialect.kernel.format(self.group_size)} {_NAME}(", *parameters]
        if not self.target.is_cpu:
            return [*kernel, *body, "}"]
        function = f"{self._apart()} void {_NAME}_group(const i64 group,"
        arguments = ", ".join([self.dialect.group_id, *self._pointers, "n"])
        return [function, *parameters, *body, "}", *kernel, f"  {_NAME}_group({arguments});", "}"]


def added(*terms: str) -> str:
    """The sum of the terms that are not empty."""
    return " + ".join(filter(None, terms)) or "0"
