"""``sparse_jacobian``: records the function, finds or takes a pattern, and fills it in."""

from __future__ import annotations

import functools
import importlib.util
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcast._base.errors import BackendError, DTypeError, ShapeError, TracingError
from dualcast._base.trees import flatten
from dualcast._base.types import Value
from dualcast._base.wrapper import Recipe
from dualcast._checks.slope_watch import Watch, audit_graph
from dualcast._control.analysis.linearity import NotLinearError
from dualcast._engine.levels import Tracer, innermost
from dualcast._engine.state.cells import no_commit
from dualcast._engine.state.interrupts import recovering
from dualcast._ir.graph import Graph
from dualcast._transforms.arguments import Flat, spans
from dualcast._transforms.derivatives import passes
from dualcast._transforms.derivatives.grad import DEFAULT_CHUNK, Argnums, Derivative
from dualcast._transforms.sparse.recording import RecordedRun, Recorder

if TYPE_CHECKING:
    from dualcast._transforms.sparse.colouring import Colouring, Mode


class _SparseJacobian(Derivative):
    _modes = ("auto",)
    #: The mode and the number of colours of the latest call.
    mode: Mode | None = None
    colours: int | None = None

    def __init__(self, function: Callable[..., Any], argnums: Argnums, sparsity: Any) -> None:
        super().__init__(function, "sparse_jacobian", argnums, False, "auto", None)
        if importlib.util.find_spec("scipy") is None:
            raise BackendError(
                "sparse_jacobian gives a scipy.sparse array, and SciPy is not installed",
                "pip install scipy, or use dc.jacobian",
            )
        from dualcast._transforms.sparse import colouring, compression

        self._given = sparsity is not None
        #: Kept for as long as the function takes the same steps.
        self._recording: RecordedRun | None = None
        #: Kept for as long as the pattern stays the same.
        self._colouring: Colouring | None = None
        if self._given:
            self._colouring = colouring.Colouring(compression.given_pattern(sparsity))

    def _recipe(self) -> Recipe:
        given = self._colouring.pattern if self._given and self._colouring else None
        make = functools.partial(sparse_jacobian, sparsity=given)
        return make, (self._function, self._given_argnums)

    @recovering
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function, inputs = self._problem(self._function, args, kwargs)
        if innermost.get() is not None or any(isinstance(x, Tracer) for x in inputs.values):
            raise TracingError(
                "sparse_jacobian gives a SciPy array, which another transform cannot follow",
                "use dc.jacobian here; to compile, write dc.sparse_jacobian(dc.jit(f))",
            )
        with self._beside(inputs, args, kwargs):
            with Recorder() as level, Watch(level) as watch:
                tracers = [level.input(value) for value in inputs.values]
                run = passes.run_on(function, inputs, tracers)
            run.clear(level.primal)
            _require_real(inputs, run.outputs)
            passes.reruns(function, inputs).require_sound(watch.signs)
            results = [run.outputs.values[i] for i in run.outputs.indices]
            recording, operands = level.finish(tracers, results, self._recording)
            self._recording = recording
            with no_commit(), np.errstate(all="ignore"):
                audit_graph(recording.graph, operands, len(inputs.values))
                matrix = self._matrix(recording.graph, operands, inputs)
        run.commit()
        if self._single:
            return _columns_of(matrix, inputs, inputs.indices)
        groups = inputs.derivative_structure.build(inputs.indices)
        return tuple(_columns_of(matrix, inputs, flatten(group)[0]) for group in groups)

    def _matrix(self, graph: Graph, operands: Sequence[Value], inputs: Flat) -> Any:
        from dualcast._transforms.sparse import compression

        plan = self._plan(graph, operands, inputs)
        dtype = np.result_type(*[x.dtype for x in inputs.values], np.float32)

        def in_mode(mode: Mode) -> Any:
            products = compression.Products(graph, operands, len(inputs.values), mode)
            values = compression.entries(plan, products, DEFAULT_CHUNK, dtype)
            if self._given:
                compression.require_complete(plan, products, values)
            self.mode, self.colours = mode, plan.count(mode)
            return compression.matrix(plan.pattern, values)

        try:
            return in_mode(plan.best)
        except NotLinearError:  # a custom rule that serves only the other mode
            return in_mode("reverse" if plan.best == "forward" else "forward")

    def _plan(self, graph: Graph, operands: Sequence[Value], inputs: Flat) -> Colouring:
        from dualcast._transforms.sparse import colouring, patterns

        plan = self._colouring
        if plan is not None and self._given:
            shape = sum(math.prod(out.shape) for out in graph.outputs), inputs.size
            if plan.pattern.shape != shape:
                raise ShapeError(
                    f"sparsity has shape {plan.pattern.shape}, and the Jacobian has shape {shape}",
                    "give it a row for each element of the result, and a column for each input",
                )
            return plan
        pattern = patterns.pattern_of(graph, operands, len(inputs.values))
        if plan is None or not plan.is_for(pattern):
            plan = self._colouring = colouring.Colouring(pattern)
        return plan


def _require_real(*sides: Flat) -> None:
    if any(side.complex for side in sides):
        raise DTypeError(
            "sparse_jacobian takes and gives real arrays only",
            "pass and return the real and imaginary parts side by side",
        )


def _columns_of(matrix: Any, inputs: Flat, indices: Sequence[int]) -> Any:
    if list(indices) == list(range(len(inputs.values))):
        return matrix
    columns = spans(inputs.values)
    return matrix[:, [column for i in indices for column in columns[i]]]


def sparse_jacobian(
    f: Callable[..., Any], argnums: Argnums = 0, *, sparsity: Any = None
) -> Callable[..., Any]:
    """The Jacobian as a ``scipy.sparse.csr_array``, from one direction per colour of its pattern.

    It has a row for each element of the result and a column for each element of the argument, in
    C order, and leaf after leaf for trees. Each call runs ``f`` once, and traces the pattern of the
    steps that it takes, so it is right whichever branches those are.

    Args:
        argnums: the position of the argument, or a tuple of them, which gives a tuple of arrays.
        sparsity: a matrix, dense or sparse, that marks the entries. It is used in place of the
            traced pattern, and a call raises if the Jacobian has an entry outside it.

    After a call, the function's ``mode`` and ``colours`` tell which mode needed fewer colours, and
    how many.
    """
    return _SparseJacobian(f, argnums, sparsity)
