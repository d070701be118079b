"""Joins the steps of a plan into routines, for a backend that runs many kernels in one call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from dualcast._base.lists import split
from dualcast._base.types import ArrayType, DType, Shape, type_of
from dualcast._compiler import nest_ops as ops
from dualcast._compiler import views
from dualcast._compiler.fusion.concat_writes import with_assemblies, with_outputs_stored
from dualcast._compiler.fusion.fuse import FusionPlan, KernelGroup, fuse
from dualcast._compiler.fusion.lower import copy_kernel, fill_kernel, lower
from dualcast._compiler.kernel_ops import blocks, copy, holds
from dualcast._compiler.nests.lowering import Evaluator, lower_nest
from dualcast._compiler.views import Layout, dense, dense_strides
from dualcast._engine.ops.higher_order import constant, scan
from dualcast._engine.ops.reductions import matmul
from dualcast._ir import routine
from dualcast._ir.graph import Atom, Graph, Node, Var, variables
from dualcast._ir.routine import Address, Call, Cursor, Loop, Product, Routine, Steps


class NotNativeError(Exception):
    """A step cannot be part of a routine, and must be run from Python."""


def _address(layout: Layout) -> Address:
    return Address(layout.buffer, layout.offset)


def _strides(layout: Layout, shape: Shape) -> Shape | None:
    """A layout's strides as ``fuse`` takes them: None if it is dense."""
    return None if views.is_dense(shape, layout.strides) else layout.strides


class _RoutineBuilder:
    """Turns the steps of one plan into those of a routine.

    Args:
        places: where the plan's inputs are, and any of its results that have a place already.
        private: the plan may be built again elsewhere, so its arrays need names of their own.
    """

    def __init__(
        self,
        plan: FusionPlan,
        places: dict[Var, Layout],
        dtypes: Collection[DType],
        *,
        private: bool,
    ) -> None:
        self.plan, self.places, self.dtypes, self.private = plan, places, dtypes, private
        self.steps: list[routine.Step] = []
        #: The view nodes, by their outputs. A layout is computed only when one is used.
        self.views: dict[Var, Node] = {}

    def place(self, atom: Atom) -> Layout:
        if not isinstance(atom, Var):
            layout = dense(Var(type_of(atom)))
            self.steps.append(Call(fill_kernel(atom), (_address(layout),)))
            return layout
        chain = []
        while atom not in self.places and atom in self.views:
            chain.append(self.views[atom])
            if not isinstance(source := chain[-1].inputs[0], Var):
                break
            atom = source
        for view in reversed(chain):
            (source,), (atom,) = view.inputs, view.outputs
            self.places[atom] = views.viewed(view, self.place(source)) or self.viewed_copy(view)
        if atom not in self.places:
            self.places[atom] = dense(Var(type_of(atom)) if self.private else atom)
        return self.places[atom]

    def viewed_copy(self, view: Node) -> Layout:
        whole = dense(Var(type_of(view.inputs[0])))
        self.copy(view.inputs[0], _address(whole))
        layout = views.viewed(view, whole)
        assert layout is not None
        return layout

    def copy(self, source: Atom, target: Address) -> None:
        layout = self.place(source)
        kernel = copy_kernel(source.shape, source.dtype, layout.strides, 0)
        self.steps.append(Call(kernel, (_address(layout), target)))

    def add(self, step: Node | KernelGroup) -> None:
        """Raises :class:`NotNativeError` if the step cannot be part of a routine."""
        if isinstance(step, KernelGroup):
            kernel, arrays = lower(step, self.plan, self.dtypes)
            self.steps.append(Call(kernel, tuple(_address(self.place(var)) for var in arrays)))
        elif step.primitive.is_view:
            self.views[step.outputs[0]] = step
        elif not holds(self.dtypes, step) or any(0 in a.shape for a in step.inputs + step.outputs):
            raise NotNativeError
        elif step.primitive is copy:
            self.copy(step.inputs[0], _address(self.place(step.outputs[0])))
        elif step.primitive is matmul and step.outputs[0].dtype.kind == "f":
            self.product(step)
        elif step.primitive is scan:
            self.scan(step)
        elif step.primitive is blocks:
            self.blocks(step)
        else:
            raise NotNativeError

    def nest(self, node: Node, evaluator: Evaluator) -> None:
        inputs = [self.place(x) if isinstance(x, Var) else x for x in node.inputs]
        outputs, graph = [*map(self.place, node.outputs)], node.params["graph"]
        self.steps.append(lower_nest(graph, inputs, outputs, self.dtypes, self.body, evaluator))

    def product(self, node: Node) -> None:
        (out,), operands = node.outputs, []
        for atom in node.inputs:
            layout, missing = self.place(atom), len(out.shape) - len(atom.shape)
            strides = [0 if n == 1 else stride for n, stride in zip(atom.shape, layout.strides)]
            operands.append((_address(layout), (0,) * missing + tuple(strides)))
        depth = node.inputs[0].shape[-1]
        target = _address(self.place(out))
        self.steps.append(Product(out.shape, depth, *operands[0], *operands[1], target))

    def body(self, graph: Graph, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> Steps:
        """The steps of a graph that reads and writes these places."""
        keep = [_strides(layout, atom.shape) for layout, atom in zip(outputs, graph.outputs)]
        graph = with_outputs_stored(with_assemblies(graph, self.dtypes), keep)
        strides = [_strides(layout, var.shape) for layout, var in zip(inputs, graph.inputs)]
        plan = fuse(graph, strides, self.dtypes, in_order=self.plan.in_order)
        if list(plan.outputs) != list(graph.outputs):
            raise NotNativeError
        places = dict(zip((*graph.inputs, *plan.outputs), (*inputs, *outputs)))
        inner = _RoutineBuilder(plan, places, self.dtypes, private=True)  # type: ignore[arg-type]
        for step in plan.steps:
            inner.add(step)
        return tuple(inner.steps)

    def scan(self, node: Node) -> None:
        params, cursors = node.params, _Cursors()
        invariants, carries, xs = scan.groups(node.inputs, params)
        last, ys = split(node.outputs, len(carries))
        length, reverse = params["length"], params["reverse"]
        # Double buffering: a carry is read from one half of a pair, and written to the other.
        pairs = [Var(ArrayType((2, *var.shape), var.dtype)) for var in last]
        now, following = [], []
        for pair, var in zip(pairs, last):
            size, strides = type_of(var).size, dense_strides(var.shape)
            now.append(cursors.add(Layout(pair, 0, strides), size, alternates=True))
            following.append(cursors.add(Layout(pair, size, strides), -size, alternates=True))
        rows = [cursors.rows(self.place(atom), length, reverse) for atom in (*xs, *ys)]
        inputs = [*map(self.place, invariants), *now, *rows[: len(xs)]]
        body = self.body(params["body"], inputs, [*following, *rows[len(xs) :]])
        for pair, atom in zip(pairs, carries):
            self.copy(atom, Address(pair))
        self.steps.append(Loop(length, tuple(cursors.all), body))
        for pair, var in zip(pairs, last):
            final, size = Var(type_of(var)), type_of(var).size
            self.places[final] = Layout(pair, length % 2 * size, dense_strides(var.shape))
            self.copy(final, _address(self.place(var)))

    def blocks(self, node: Node) -> None:
        params, cursors = node.params, _Cursors()
        layouts = []
        parts = (*params["body"].inputs, *params["body"].outputs)
        for atom, part, axis in zip((*node.inputs, *node.outputs), parts, params["axes"]):
            layout = self.place(atom)
            if axis == "stacked":
                layout = cursors.rows(layout, params["count"], reverse=False)
            elif axis is not None:
                layout = cursors.add(layout, part.shape[axis] * layout.strides[axis])
            layouts.append(layout)
        inputs, outputs = split(layouts, len(node.inputs))
        body = self.body(params["body"], inputs, outputs)
        last = params["last"] and self.body(params["last"], inputs, outputs)
        self.steps.append(Loop(params["count"], tuple(cursors.all), body, True, last))


class _Cursors:
    def __init__(self) -> None:
        self.all: list[Cursor] = []

    def add(self, start: Layout, step: int, *, alternates: bool = False) -> Layout:
        array = Var(ArrayType((), start.buffer.dtype))
        self.all.append(Cursor(array, _address(start), step, alternates))
        return Layout(array, 0, start.strides)

    def rows(self, stack: Layout, length: int, reverse: bool) -> Layout:
        """A cursor on the rows of a stack."""
        step = stack.strides[0]
        first = stack.offset + (length - 1) * step * reverse
        return self.add(Layout(stack.buffer, first, stack.strides[1:]), -step if reverse else step)


def joined(
    inputs: Sequence[Var],
    strides: Sequence[Shape | None],
    plan: FusionPlan,
    dtypes: Collection[DType],
    apart: Callable[[Node], bool] = lambda node: False,
    evaluator: Evaluator | None = None,
) -> list[Node | Routine]:
    """The plan's steps, with each run of those that need no Python as one routine.

    Args:
        apart: whether a node is left to Python in any case.
        evaluator: gives the Python function for a node that a nest cannot compute.
    """
    places = {v: Layout(v, 0, s) if s else dense(v) for v, s in zip(inputs, strides)}
    builder = _RoutineBuilder(plan, places, dtypes, private=False)
    parts: list[Node | Routine] = []
    made: set[Var] = set()

    def close(needed: Sequence[Atom]) -> None:
        if builder.steps:
            steps = tuple(builder.steps)
            parts.append(Routine(tuple(routine.arrays_used(steps)), steps))
            builder.steps.clear()
        parts.extend(views.views_for(needed, builder.views, made))

    # Constants have no inputs, so they go first, where they split no routine in two.
    for step in sorted(
        plan.steps, key=lambda s: not (isinstance(s, Node) and s.primitive is constant)
    ):
        if evaluator and isinstance(step, Node) and step.primitive is ops.nest:
            builder.nest(step, evaluator)
            continue
        count, known = len(builder.steps), len(builder.places)
        try:
            if isinstance(step, Node) and apart(step):
                raise NotNativeError
            builder.add(step)
        except NotNativeError:
            assert isinstance(step, Node)
            del builder.steps[count:]
            while len(builder.places) > known:
                builder.places.popitem()
            close(step.inputs)
            parts.append(step)
    close(plan.outputs)
    return _without_temporaries(parts, {*inputs, *variables(plan.outputs)})


def _without_temporaries(parts: list[Node | Routine], outside: set[Var]) -> list[Node | Routine]:
    """An array that only one routine uses is its temporary. The others stay arguments."""
    seen: set[Var] = set()
    for part in parts:
        if isinstance(part, Node):
            outside.update(variables(part.inputs), part.outputs)
        else:
            outside.update(seen.intersection(part.arguments))
            seen.update(part.arguments)
    return [
        part
        if isinstance(part, Node)
        else Routine(tuple(var for var in part.arguments if var in outside), part.body)
        for part in parts
    ]
