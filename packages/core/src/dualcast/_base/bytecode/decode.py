"""Translates CPython's bytecode to one small instruction set, which is the same for all versions.

It is still a stack machine's. The lifter's ``BlockRunner`` has a method for each instruction.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from dualcast._base.bytecode.instructions import NO_OPS, Instruction, read_instructions
from dualcast._base.bytecode.versions import VERSION


class PortableInstruction(NamedTuple):
    op: str
    arg: Any = None
    #: Where it may jump to, as an index into the program.
    target: int | None = None
    line: int = 0


class LoopSpan(NamedTuple):
    """The instructions from a backward jump's target to the last jump to it, inclusive."""

    head: int
    end: int


_IGNORED = {*NO_OPS, "RESUME", "PRECALL", "COPY_FREE_VARS"}

#: Instructions that keep their raw argument, which is a count, a slot or a boolean.
_RENAMED = {
    "LOAD_FAST": "load",
    "LOAD_FAST_CHECK": "load",
    "LOAD_FAST_BORROW": "load",
    "LOAD_CLOSURE": "load",
    "LOAD_FAST_AND_CLEAR": "load_and_clear",
    "STORE_FAST": "store",
    "DELETE_FAST": "delete",
    "MAKE_CELL": "make_cell",
    "LOAD_DEREF": "load_cell",
    "STORE_DEREF": "store_cell",
    "POP_TOP": "pop",
    "COPY": "copy",
    "SWAP": "swap",
    "PUSH_NULL": "null",
    "UNARY_NOT": "logical_not",
    "IS_OP": "identical",
    "CONTAINS_OP": "contains",
    "BINARY_SUBSCR": "subscript",
    "BUILD_TUPLE": "build_tuple",
    "BUILD_LIST": "build_list",
    "BUILD_SLICE": "build_slice",
    "BUILD_MAP": "build_dict",
    "BUILD_CONST_KEY_MAP": "build_dict_from_keys",
    "BUILD_STRING": "build_text",
    "LIST_APPEND": "list_append",
    "LIST_EXTEND": "list_extend",
    "LIST_TO_TUPLE": "list_to_tuple",
    "DICT_MERGE": "dict_merge",
    "UNPACK_SEQUENCE": "unpack",
    "CALL": "call",
    "CALL_KW": "call_with_names",
    "RETURN_VALUE": "leave",
    "YIELD_VALUE": "produce",
    "RAISE_VARARGS": "throw",
    "MATCH_CLASS": "match_class",
    "MATCH_SEQUENCE": "match_sequence",
}
_FIXED: dict[str, list[tuple[str, Any]]] = {
    "UNARY_NEGATIVE": [("unary", "-")],
    "UNARY_POSITIVE": [("unary", "+")],
    "UNARY_INVERT": [("unary", "~")],
    "INTRINSIC_UNARY_POSITIVE": [("unary", "+")],
    "TO_BOOL": [("truth", None)],
    "BINARY_SLICE": [("build_slice", 2), ("subscript", None)],
    "GET_LEN": [("null", None), ("constant", len), ("copy", 3), ("call", 1)],
    "INTRINSIC_LIST_TO_TUPLE": [("list_to_tuple", None)],
    "LOAD_ASSERTION_ERROR": [("constant", AssertionError)],
    "GET_ITER": [("iterate", None)],
    "POP_ITER": [("pop", None)],
    "RETURN_GENERATOR": [("constant", None)],  # what a generator's first resumption sends
    "FORMAT_SIMPLE": [("constant", ""), ("format", None)],
    "FORMAT_WITH_SPEC": [("format", None)],
}
if VERSION >= (3, 15):  # an iterator has two slots; ours keeps an empty one beneath it
    _FIXED["GET_ITER"] += [("null", None), ("swap", 2)]
    _FIXED["POP_ITER"] *= 2
    _FIXED["END_FOR"] = [("null", None)]  # in place of the iterator, which ``advance`` has dropped
#: CPython compares a callee with one of the others, such as ``any`` or ``tuple``, before it runs an
#: inlined copy. They decode as None, so the comparison fails and the ordinary call runs.
_COMMON_CONSTANTS = {0: AssertionError, 1: NotImplementedError, 8: "", 9: True, 10: False, 11: -1}
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("load", "load"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("load", "load"),
    "STORE_FAST_LOAD_FAST": ("store", "load"),
    "STORE_FAST_STORE_FAST": ("store", "store"),
}
_CONVERSIONS = {1: str, 2: repr, 3: ascii}
#: By flag, in the order in which they leave the stack. Any other part is an annotation.
_FUNCTION_PARTS = {8: "closure", 4: None, 2: "keyword_defaults", 1: "defaults"}
#: What to say of an instruction that has no translation.
_UNSUPPORTED = {
    "STORE_ATTR": "assigns to an attribute",
    "STORE_SUBSCR": "assigns to an item",
    "STORE_SLICE": "assigns to a slice",
    "STORE_GLOBAL": "assigns to a global",
    "DELETE_ATTR": "deletes an attribute",
    "DELETE_SUBSCR": "deletes an item",
}
_USES_SLOT = {"load", "load_and_clear", "delete", "make_cell", "load_cell", "store_cell"}
_NEVER_FALLS_THROUGH = {"jump", "leave", "throw", "unsupported"}
#: After a ``for`` loop, the instructions that only drop the iterator, as ``advance`` has done.
_LOOP_EPILOGUE = {(3, 12): 1, (3, 13): 2, (3, 14): 2}.get(VERSION, 0)


def _unsupported(name: str) -> tuple[str, str]:
    return "unsupported", _UNSUPPORTED.get(name, f"uses the unsupported instruction {name}")


def _jump(name: str, target: int) -> list[tuple[Any, ...]]:
    if name in ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"):
        return [("jump", None, target)]
    if name == "FOR_ITER":
        return [("advance", None, target + _LOOP_EPILOGUE)]
    if name.endswith("_OR_POP"):
        return [("copy", 1), ("branch", "TRUE" in name, target), ("pop",)]
    if name.endswith("_NONE"):
        return [("constant", None), ("identical", 0), ("branch", "NOT" not in name, target)]
    if name.startswith("POP_JUMP"):
        return [("branch", "TRUE" in name, target)]
    return [_unsupported(name)]


def _translate(raw: Instruction, code: CodeType) -> list[tuple[Any, ...]]:
    name, arg = raw.text if raw.name == "CALL_INTRINSIC_1" else raw.name, raw.arg
    if name in _IGNORED:
        return []
    if name in _RENAMED:
        return [(_RENAMED[name], arg)]
    if name in _FIXED:
        return list(_FIXED[name])
    if name in _PAIRS:
        return list(zip(_PAIRS[name], divmod(arg, 16)))
    match name:
        case "LOAD_CONST" | "LOAD_SMALL_INT":
            return [("constant", raw.value)]
        case "RETURN_CONST":
            return [("constant", raw.value), ("leave",)]
        case "LOAD_COMMON_CONSTANT":
            return [("constant", _COMMON_CONSTANTS.get(arg))]
        # Calls skip the NULL, so it does not matter on which side of the callable it lies.
        case "LOAD_GLOBAL":
            return [("null",)] * (arg & 1) + [("load_global", raw.value)]
        case "LOAD_ATTR" | "LOAD_METHOD":
            return [("attribute", raw.value), ("null",)][: 1 + raw.loads_method]
        case "LOAD_SUPER_ATTR":
            call = [("null",), ("swap", 3), ("swap", 2), ("call", 2), ("attribute", raw.value)]
            return [*call, ("null",)] if arg & 1 else list(call)
        case "IMPORT_NAME":
            return [("import_module", raw.value)]
        case "IMPORT_FROM":
            return [("copy", 1), ("attribute", raw.value)]
        case "BINARY_OP":
            return [("subscript",)] if raw.text == "[]" else [("binary", raw.text)]
        case "COMPARE_OP":
            return [("compare", raw.value), ("truth",)][: 1 + raw.text.startswith("bool")]
        case "KW_NAMES":
            return [("constant", code.co_consts[arg])]
        case "CALL_FUNCTION_EX":
            return [("null",), ("call_unpacked",)][VERSION >= (3, 14) or arg & 1 :]
        case "MAKE_FUNCTION":
            parts = [part for flag, part in _FUNCTION_PARTS.items() if arg & flag]
            return [("make_function",), *[("set_function_part", part) for part in parts]]
        case "SET_FUNCTION_ATTRIBUTE":
            return [("set_function_part", _FUNCTION_PARTS.get(arg))]
        case "UNPACK_EX":
            return [("unpack_starred", (arg & 255, arg >> 8))]
        case "CONVERT_VALUE":
            return [("convert_text", _CONVERSIONS[arg])]
        case "FORMAT_VALUE":
            conversion = [("swap", 2), ("convert_text", _CONVERSIONS.get(arg & 3)), ("swap", 2)]
            spec = [] if arg & 4 else [("constant", "")]
            return [*spec, *(conversion if arg & 3 else []), ("format",)]
    return [_unsupported(name)]


def _repeated_tests(raws: Sequence[Instruction]) -> dict[int, int]:
    """Where the second copy of a costly ``while`` test starts, and where the first does.

    Before 3.14, CPython copies the test to the end of the loop. With one copy, the test and the
    body see the same values and can share work, as ``sin(x)`` and ``cos(x)`` and their slopes do
    in Newton's method. The price is one more trip, so a cheap test is left as it is.
    """
    loads: dict[Hashable, list[int]] = {}
    for index, raw in enumerate(raws):
        if raw.name.startswith("LOAD_") and raw.span.col_offset is not None:
            loads.setdefault((raw.name, raw.arg, raw.span), []).append(index)
    twins, found = sorted(pair for pair in loads.values() if len(pair) == 2), {}
    for end, jump in enumerate(raws):
        head = jump.target if jump.target is not None and "BACKWARD" in jump.name else -1
        for first, second in [(a, b) for a, b in twins if a < head < b < end][:1]:
            test = [*raws[first:head], *raws[second:end]]
            calls = sum((raw.name == "CALL") - (raw.value in ("abs", "len")) for raw in test)
            if calls > 0 and not any(raw.name.startswith(("RETURN", "RAISE")) for raw in test):
                found[second] = first
    return found


def _instructions(code: CodeType) -> list[PortableInstruction]:
    raws = read_instructions(code)
    rows: list[PortableInstruction] = []
    starts, line, named = [], code.co_firstlineno, False
    repeated = _repeated_tests(raws)
    for position, raw in enumerate(raws):
        starts.append(len(rows))
        line = raw.span.lineno or line
        if position in repeated:
            translated = _jump("JUMP_BACKWARD", repeated[position])
        elif raw.target is not None:
            translated = _jump(raw.name, raw.target)
        elif raw.name == "CALL" and named:
            translated, named = [("call_with_names", raw.arg)], False
        else:
            translated = _translate(raw, code)
        named |= raw.name == "KW_NAMES"
        rows += [PortableInstruction(*row)._replace(line=line) for row in translated]
    return [row if row.target is None else row._replace(target=starts[row.target]) for row in rows]


class Program:
    """A decoded code object, with its loops and the variables that are live at each point."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.instructions = _instructions(code)
        cells = [name for name in code.co_cellvars if name not in code.co_varnames]
        self.names = (*code.co_varnames, *cells, *code.co_freevars)
        #: Where ``return`` goes.
        self.end = len(self.instructions)
        self.targets = {row.target for row in self.instructions}
        handlers = [row for row in self.instructions if row[:2] == _unsupported("PUSH_EXC_INFO")]
        #: The line of a ``try`` or ``with``, whose jumps the instructions do not show.
        self.handler_line = handlers[0].line if handlers else None
        self.loops = self._loops()
        #: For each index, a bit for each live variable: one that may be read before it is written.
        self.live = self._liveness({"store"})
        #: The same for the contents of closure cells, which a closure that exists may also read.
        self.live_cells = self._liveness({"store", "store_cell"}) if code.co_cellvars else None

    def successors(self, index: int) -> Iterator[int]:
        row = self.instructions[index]
        if row.op not in _NEVER_FALLS_THROUGH:
            yield index + 1
        if row.target is not None:
            yield row.target

    def leaves_early(self, loop: LoopSpan) -> bool:
        """Whether a ``for`` loop has a ``break`` or a ``return``."""
        body = range(loop.head + 1, loop.end + 1)
        return any(self.instructions[index].op == "leave" for index in body) or any(
            not loop.head <= after <= loop.end for index in body for after in self.successors(index)
        )

    def on_the_way_to_raise(self, index: int) -> list[PortableInstruction]:
        """The instructions that always lead to the same ``raise`` as this one, if it does."""
        raises: dict[int, int | None] = {}
        for i in reversed(range(self.end)):
            reached = {raises.get(after) for after in self.successors(i)}
            # A generator may never be resumed.
            certain = len(reached) == 1 and self.instructions[i].op != "produce"
            only = reached.pop() if certain else None
            raises[i] = i if self.instructions[i].op == "throw" else only
        goal = raises[index]
        return [row for i, row in enumerate(self.instructions) if goal and raises[i] == goal]

    def _reachable(self) -> set[int]:
        found, pending = {0}, [0]
        while pending:
            new = set(self.successors(pending.pop())) - found - {self.end}
            found |= new
            pending += new
        return found

    def _loops(self) -> dict[int, LoopSpan]:
        rows = [(index, self.instructions[index]) for index in sorted(self._reachable())]
        ends = {row.target: i for i, row in rows if row.target is not None and row.target <= i}
        # A `continue` can make spans overlap. Extend the earlier one until they nest.
        for head in sorted(ends, reverse=True):
            ends[head] = max(end for other, end in ends.items() if head <= other <= ends[head])
        return {head: LoopSpan(head, end) for head, end in ends.items()}

    def _liveness(self, writes: set[str]) -> list[int]:
        live, before = [0] * (self.end + 1), None
        while live != before:
            before = live.copy()
            for index in reversed(range(self.end)):
                row, bits = self.instructions[index], 0
                for after in self.successors(index):
                    bits |= live[after]
                if row.op in writes:
                    bits &= ~(1 << row.arg)
                elif row.op in _USES_SLOT:
                    bits |= 1 << row.arg
                if row[:2] == ("load_global", "super") and "__class__" in self.names:
                    bits |= 1 | 1 << self.names.index("__class__")  # its hidden arguments
                live[index] = bits
        return live


@functools.lru_cache(maxsize=512)
def _decoded(code: CodeType, filename: str) -> Program:
    return Program(code)


def decode(code: CodeType) -> Program:
    return _decoded(code, code.co_filename)  # code objects from different files can be equal
