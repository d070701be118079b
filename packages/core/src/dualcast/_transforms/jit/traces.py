"""One trace of a jitted function, and the work of running it again."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._backend.places import Place, Resident, here, place_of
from dualcast._backend.protocol import Backend
from dualcast._backend.registry import backend_for_graph, known_owners, registry
from dualcast._base.errors import StateError
from dualcast._base.trees import LEAF, flatten
from dualcast._base.types import PYTHON_NUMBERS, Value, is_complex
from dualcast._compiler.program import Program
from dualcast._control.calls import bind_call
from dualcast._control.derived import runner
from dualcast._engine.boundary import HOST_TYPES, Signature, adopted, as_result, is_weak, lower
from dualcast._engine.complex_pairs import flat_parts
from dualcast._engine.guards.guard import Guard
from dualcast._engine.handles import DeviceArray, device_array
from dualcast._engine.levels import Tracer, innermost, staging
from dualcast._engine.placement import place_for
from dualcast._engine.state.cells import (
    State,
    current_frame,
    is_only_staged,
    peek,
    require_visible,
    store,
    stored_leaf,
)
from dualcast._engine.transfers import kept_on
from dualcast._modules.random import streams
from dualcast._transforms.jit.keys import owners_among
from dualcast._transforms.staging import Staged, Template, TreeType

#: Returned in place of a result if the cells' types or the device have changed since the trace.
STALE: Any = object()

_UNTRACED = HOST_TYPES | {Resident}
_fresh_result = functools.partial(as_result, fresh=True)
_as_number, _as_scalar = operator.methodcaller("item"), operator.itemgetter(())


class DrawsTakenError(Exception):
    """Another thread committed the same random draws first."""


def _commit(writes: dict[State, Any], versions: dict[State, int]) -> None:
    try:
        store(writes, versions)
    except StateError:
        # Sets compare cells by identity. Lists would compare their contents.
        if {cell for cell in writes if cell._version != versions[cell]} == {streams.state}:
            raise DrawsTakenError from None
        raise


def _read(cell: State, kind: TreeType, values: list[Value]) -> bool:
    """Add a cell's values to a list. False if it has changed its type."""
    if not is_only_staged(cell):
        require_visible(cell, current_frame.get())
    leaves, structure = flatten(peek(cell))
    if structure != kind.structure:
        return False
    for leaf, expected in zip(leaves, kind.signatures):
        values.append(value := lower(leaf))
        if (value.shape, value.dtype, is_weak(leaf)) != expected:
            return False
    return True


class _Unpacker:
    """Makes the result and the cells' contents from a program's outputs, outside transforms.

    It gives what ``as_result`` and ``stored_leaf`` would, with their choices made beforehand.
    """

    def __init__(self, staged: Staged) -> None:
        results, kinds = staged.result.signatures, staged.writes.values()
        signatures = [*results, *(s for kind in kinds for s in kind.signatures)]
        self._scalars: list[tuple[int, Callable[[Value], Any]]] = [
            (i, _as_number if s.weak else _as_scalar if i < len(results) else np.asarray)
            for i, s in enumerate(signatures)
            if not s.shape
        ]
        self._signatures, self._results = signatures, len(results)
        self._static = staged.result.static
        traced, static = itertools.count(), itertools.count(len(signatures))
        self._result = staged.result.structure.builder(
            next(traced if type(leaf) is Signature else static) for leaf in staged.result.leaves
        )
        self._contents = [(c, kind.structure.builder(traced)) for c, kind in staged.writes.items()]

    def unpack(self, outs: list[Value], versions: dict[State, int]) -> Any:
        leaves = outs + self._static
        for i, convert in self._scalars:
            leaves[i] = convert(leaves[i])
        return self._built(leaves, versions)

    def unpack_from(self, place: Place, outs: list[Value], versions: dict[State, int]) -> Any:
        """The same for a device's program, which may leave some of its outputs on the host."""
        leaves, wrap = outs + self._static, place.backend.wrap
        for i, (out, signature) in enumerate(zip(outs, self._signatures)):
            if type(out) is Resident and not signature.weak:
                leaves[i] = wrap(out.array) if place.native else device_array(out)
            elif i < self._results:
                leaves[i] = _fresh_result(kept_on(place, [out], [signature])[0], signature.weak)
            else:
                leaves[i] = stored_leaf(out, signature.weak)
        return self._built(leaves, versions)

    def _built(self, leaves: list[Any], versions: dict[State, int]) -> Any:
        result = self._result(leaves)
        if versions:
            _commit({cell: build(leaves) for cell, build in self._contents}, versions)
        return result


class Trace:
    """A staged function with the conditions under which it may be used again."""

    def __init__(self, staged: Staged, guard: Guard, arguments: Template) -> None:
        self.staged, self.guard = staged, guard
        self._arguments = arguments  # keeps alive the objects whose ids are in the key
        self.owners = owners_among(arguments.static)
        self._programs: dict[Backend | None, Program] = {}
        #: Its device's program, for the fast paths. None until compiled, or with complex values.
        self._direct: Program | None = None
        cells = [s for t in (*staged.reads.values(), *staged.writes.values()) for s in t.signatures]
        signatures = [*arguments.signatures, *staged.result.signatures, *cells]
        self._has_complex = any(map(is_complex, signatures))
        #: The device of the arguments and cells that it was traced for. Its constants are there.
        self._place: Place | None = None
        self._unpacker = _Unpacker(staged)
        #: With each cell, the signature of its contents if they are a single leaf.
        self._reads: list[tuple[Any, ...]] = [
            (cell, kind, *(kind.signatures[0] if kind.structure is LEAF else (None, None, None)))
            for cell, kind in staged.reads.items()
        ]

    def own_replaced(self) -> bool:
        """Add the objects that the guard finds replaced to the owners. True if any is new."""
        new = self.guard.replaced() - self.owners
        self.owners = self.owners | new
        return bool(new)

    def first_run(self, values: list[Value]) -> Any:
        versions = self._versions()
        operands = self.staged.operands(values)
        self._place = place_for(operands[: len(operands) - len(self.staged.captured)])
        return self._run(operands, versions)

    def replay(self, values: list[Value]) -> Any:
        """The result for other values of the same types, or ``STALE``."""
        versions = self._versions() if self.staged.writes else {}
        if self._reads and not self._read_cells(values := values.copy()):
            return STALE
        operands = values + self.staged.captured
        # The fast paths: untraced arrays, outside any other transform.
        program, place = self._direct, self._place
        if program is not None and innermost.get() is staging.get() is None:
            if place is here.get() is None and HOST_TYPES.issuperset(map(type, operands)):
                return self._unpacker.unpack(program(operands), versions)
            if place and _UNTRACED.issuperset(map(type, operands)) and place_of(values) is place:
                return self._unpacker.unpack_from(place, program(operands), versions)
        if self._has_complex:
            operands = flat_parts(operands)
        return self._run(operands, versions) if self._place is place_for(values) else STALE

    def _versions(self) -> dict[State, int]:
        return {cell: cell._version for cell in self.staged.writes}

    def _read_cells(self, values: list[Value]) -> bool:
        """Add the cells' values to a list. False if one has changed its type since the trace."""
        committed = current_frame.get() is None
        for cell, kind, shape, dtype, weak in self._reads:
            if committed and not cell._watchers:
                contents = cell._value
                if weak and type(contents) in PYTHON_NUMBERS:
                    if (value := lower(contents)).dtype == dtype:
                        values.append(value)
                        continue
                elif (
                    type(contents) is np.ndarray
                    and not weak
                    and contents.shape == shape
                    and contents.dtype == dtype
                ):
                    values.append(contents)
                    continue
                elif (owner := known_owners.get(type(contents))) or type(contents) is DeviceArray:
                    value = adopted(contents, owner) if owner else lower(contents)
                    if not weak and value.shape == shape and value.dtype == dtype:
                        values.append(value)
                        continue
            if not _read(cell, kind, values):
                return False
        return True

    def _outputs(self, operands: list[Value]) -> list[Value]:
        if staging.get() is not None or any(isinstance(x, Tracer) for x in operands):
            return bind_call(self.staged.graph, operands)
        backend = backend_for_graph(operands)
        if backend not in self._programs:
            self._programs[backend] = runner(self.staged.graph, backend)
            self._direct = (
                None if self._has_complex else self._programs.get(self._place or registry.host)
            )
        return self._programs[backend](operands)

    def _run(self, operands: list[Value], versions: dict[State, int]) -> Any:
        staged = self.staged
        results, writes = staged.outcome(self._outputs(operands))
        if self._place is not None:
            results = kept_on(self._place, results, staged.result.signatures)
        result = staged.result.build(results, _fresh_result)
        if writes:
            _commit({c: staged.writes[c].stored(values) for c, values in writes.items()}, versions)
        return result
