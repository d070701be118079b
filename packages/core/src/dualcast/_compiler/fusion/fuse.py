"""Kernel fusion: decides which values are stored in memory, and which are computed together.

The schedule is a sequence of *stages*. In each, the *plain steps* (nodes that are not fused, such
as library calls) run first, and then the kernels, whose results can be read from the next stage on.

A forward pass gives each value its earliest stage and its cost. A cheap value is rematerialised in
each kernel that needs it, through any views. A costly value is computed once, in a kernel over its
own shape, which a backward pass picks; it is stored if other kernels need it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dualcast._base.types import DType, Shape, type_of
from dualcast._compiler import views
from dualcast._compiler.kernel_ops import (
    LOAD_COST,
    REDUCTIONS,
    assemble,
    copy,
    cost_of,
    fail_if,
    holds,
    is_elementwise,
    kernel_while,
    table_flags,
)
from dualcast._compiler.views import Layout, dense, squeezed
from dualcast._engine.ops.higher_order import constant
from dualcast._engine.ops.structure import broadcast, iota, reshape, slice_
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ir.kernel import Affine

#: Up to this cost, recomputing a value is quicker than storing and loading it.
CHEAP = 16
#: The size limit of one kernel, and what each write counts towards it. LLVM's time grows faster
#: than the code, and a CPU prefetches only a few streams of memory.
_MOST_WEIGHT, _WRITE_WEIGHT = 4000, 125


class Write(NamedTuple):
    """An effect of a kernel: "store", "check", "run" (a loop with checks) or a reduction."""

    kind: str
    value: Atom
    buffer: Var | None
    at: Affine
    #: The place in the graph, which orders checks before the loops that they protect.
    position: int


@dataclass(eq=False)
class KernelGroup:
    """The work of one kernel."""

    stage: int
    shape: Shape
    writes: list[Write] = field(default_factory=list)
    weight: int = 0


class FusionPlan(NamedTuple):
    steps: list[Node | KernelGroup]
    outputs: list[Atom]
    #: The values that kernels can compute, each with its node.
    recipes: dict[Var, Node]
    #: For each costly one, the only kernel that computes it.
    homes: dict[Var, KernelGroup]
    #: The values that kernels can load.
    layouts: dict[Var, Layout]
    #: Whether a kernel's rows run one after another, so that their order matters to the cache.
    in_order: bool


def fuse(
    graph: Graph,
    strides: Sequence[Shape | None],
    dtypes: Collection[DType],
    *,
    in_order: bool = False,
) -> FusionPlan:
    """The plan for a simplified graph whose inputs have these strides (None if dense)."""
    planner = _Planner(dtypes)
    for var, steps in zip(graph.inputs, strides):
        planner.arrive(var, 0)
        if steps is not None:
            planner.layouts[var] = Layout(var, 0, steps)
    for position, node in enumerate(graph.nodes):
        planner.visit(node, position)
    outputs = [planner.output(atom) for atom in graph.outputs]
    ordered = planner.schedule(graph.nodes)
    return FusionPlan(ordered, outputs, planner.recipes, planner.homes, planner.layouts, in_order)


def _size(atom: Atom) -> int:
    return math.prod(atom.shape)


def _own_axes(layout: Layout, shape: Shape) -> Affine:
    return layout.at(views.identity(shape), len(squeezed(shape)))


class _Planner:
    def __init__(self, dtypes: Collection[DType]) -> None:
        self.dtypes = dtypes
        self.recipes: dict[Var, Node] = {}
        self.homes: dict[Var, KernelGroup] = {}
        self.layouts: dict[Var, Layout] = {}
        self.views: dict[Var, Node] = {}
        #: The first stage in which a kernel can have each value, and what that costs it.
        self.stage: dict[Var, int] = {}
        self.cost: dict[Var, int] = {}
        #: The computed values that must be stored in their first stage.
        self.urgent: set[Var] = set()
        #: The arrays that the program allocates itself.
        self.own: set[Var] = set()
        #: The values that are already outputs of the program.
        self.given: set[Var] = set()
        #: The views that steps have already made as arrays, and their stages.
        self.arrays: dict[Var, tuple[Atom, int]] = {}
        self.steps: list[tuple[int, Node]] = []
        self.writes: dict[int, list[tuple[int, Write]]] = defaultdict(list)
        self.groups: list[KernelGroup] = []
        self.open: dict[tuple[int, Shape], KernelGroup] = {}
        #: The first stage for whatever must not start until the checks so far have passed.
        self.checked = 0
        self.last_check: tuple[int, Shape] | None = None

    def arrive(self, var: Var, stage: int, layout: Layout | None = None) -> None:
        """Note a value that is in memory from this stage on."""
        self.layouts[var] = layout or dense(var)
        self.stage[var], self.cost[var] = stage, LOAD_COST

    def in_memory(self, atom: Atom) -> int:
        """Make sure that a value is stored, and give the first stage that can load it."""
        if not isinstance(atom, Var):
            return 0
        if atom not in self.recipes:
            return self.stage[atom]
        self.urgent.add(atom)
        self.layouts[atom] = dense(atom)
        return self.stage[atom] + 1

    def is_costly(self, atom: Atom) -> bool:
        return isinstance(atom, Var) and self.cost[atom] > CHEAP

    def first_stage(self, atom: Atom) -> int:
        return self.stage[atom] if isinstance(atom, Var) else 0

    def visit(self, node: Node, position: int) -> None:
        primitive = node.primitive
        if primitive.is_view:
            self.view(node)
        elif not holds(self.dtypes, node):
            self.step(node)
        elif primitive is iota or is_elementwise(node):
            self.elementwise(node)
            if node.effect:
                self.check("run", node.outputs[0], position)
        elif primitive in REDUCTIONS:
            self.reduction(node, position)
        elif primitive is assemble:
            self.assembly(node, position)
        elif primitive is fail_if:
            self.check("check", node.inputs[0], position)
        else:
            self.step(node)

    def elementwise(self, node: Node) -> None:
        stage, cost = 0, 1 if node.primitive is iota else cost_of(node)
        shape = node.outputs[0].shape
        for atom, is_table in zip(node.inputs, table_flags(node)):
            if is_table or (self.is_costly(atom) and _size(atom) != math.prod(shape)):
                stage, cost = max(stage, self.in_memory(atom)), cost + LOAD_COST
            elif isinstance(atom, Var):
                stage, cost = max(stage, self.stage[atom]), cost + self.cost[atom]
        if node.primitive is kernel_while:
            # Within one kernel, the order of the statements is enough.
            together = self.last_check == (self.checked - 1, squeezed(shape))
            stage = max(stage, self.checked - together)
        self.compute(node, stage, cost)

    def compute(self, node: Node, stage: int, cost: int) -> None:
        for var in node.outputs:
            self.recipes[var], self.stage[var] = node, stage
            self.cost[var] = min(cost, CHEAP + 1)

    def view(self, node: Node) -> None:
        (source,), (out,) = node.inputs, node.outputs
        self.views[out] = node
        if out.dtype not in self.dtypes or 0 in out.shape:
            self.arrive(out, self.first_stage(source))  # only plain steps will ask for it
        elif not isinstance(source, Var):
            self.compute(node, 0, 0)
        elif source in self.recipes and self.sees_through(node, source):
            self.compute(node, self.stage[source], self.cost[source])
        else:
            stage = self.in_memory(source)
            layout = views.viewed(node, self.layouts[source])
            if layout is None:
                whole = self.copied(source)
                self.views[out] = node._replace(inputs=(whole,))  # steps share that copy
                stage, layout = self.stage[whole], views.viewed(node, dense(whole))
            self.arrive(out, stage, layout)

    def sees_through(self, view: Node, source: Var) -> bool:
        if not self.is_costly(source):
            return not views.merged_axes(view)
        same = squeezed(source.shape) == squeezed(view.outputs[0].shape)
        return same and view.primitive in (reshape, broadcast)

    def reduction(self, node: Node, position: int) -> None:
        (source,), (out,) = node.inputs, node.outputs
        steps = iter(dense(out).strides)
        axes = range(len(source.shape))
        strides = tuple(0 if axis in node.params["axes"] else next(steps) for axis in axes)
        at = _own_axes(Layout(out, 0, strides), source.shape)
        stage = self.first_stage(source)
        self.writes[position].append((stage, Write(node.primitive.name, source, out, at, position)))
        self.arrive(out, stage + 1)
        self.own.add(out)

    def assembly(self, node: Node, position: int) -> None:
        (out,), last, current = node.outputs, -1, 0
        # Filled any sooner than its later parts need, the array would only take up memory.
        later = [self.first_stage(x) for x, wave in zip(node.inputs, node.params["waves"]) if wave]
        floor = max(min(later, default=0) - 1, 0)
        layout = Layout(out, 0, node.params.get("strides") or dense(out).strides)
        for part, key, wave in zip(node.inputs, node.params["keys"], node.params["waves"]):
            if wave != current:
                floor, current = last + 1, wave
            rank = len(squeezed(part.shape))
            place = slice_.index_map(out.shape, {"key": key})
            at = layout.at(views.mapped_index(place, views.identity(part.shape), rank), rank)
            stage = max(floor, self.first_stage(part))
            self.writes[position].append((stage, Write("store", part, out, at, position)))
            last = max(last, stage)
        self.arrive(out, last + 1)
        self.own.add(out)

    def check(self, kind: str, value: Atom, position: int) -> None:
        stage, shape = self.first_stage(value), squeezed(value.shape)
        write = Write(kind, value, None, Affine(0, (0,) * len(shape)), position)
        self.writes[position].append((stage, write))
        if stage >= self.checked:
            self.checked, self.last_check = stage + 1, (stage, shape)
        elif stage == self.checked - 1 and self.last_check != (stage, shape):
            self.last_check = None

    def step(self, node: Node) -> None:
        """Leave a node to the backend's library, or to its own ``evaluate``."""
        arrays = [self.as_array(atom) for atom in node.inputs]
        stage = max([0, *(stage for _, stage in arrays)])
        if not node.primitive.on_backend and node.primitive not in (copy, constant):
            # It may raise, loop or call the host, so it stays in order with other such steps.
            stage = self.checked = max(stage, self.checked)
            if self.last_check and self.last_check[0] + 1 != stage:
                self.last_check = None
        self.steps.append((stage, node._replace(inputs=tuple(atom for atom, _ in arrays))))
        for var in node.outputs:
            self.arrive(var, stage)
        if node.primitive.allocates:
            self.own.update(node.outputs)

    def as_array(self, atom: Atom) -> tuple[Atom, int]:
        """A value as one of the backend's arrays, and the first stage that can have it."""
        chain = []
        while isinstance(atom, Var) and atom in self.views and atom not in self.arrays:
            chain.append(self.views[atom])
            atom = chain[-1].inputs[0]
        known = self.arrays.get(atom) if isinstance(atom, Var) else None
        atom, stage = known or (atom, self.in_memory(atom))
        for view in reversed(chain):
            atom = self.view_step(view, atom, stage)
            self.arrays[view.outputs[0]] = atom, stage
        return atom, stage

    def view_step(self, view: Node, source: Atom, stage: int) -> Var:
        out = Var(type_of(view.outputs[0]))
        self.steps.append((stage, view._replace(inputs=(source,), outputs=(out,))))
        return out

    def copied(self, var: Var) -> Var:
        out = Var(type_of(var))
        self.step(Node(copy, (var,), (out,), {}))
        return out

    def output(self, atom: Atom) -> Atom:
        """A value as an array that nothing else refers to."""
        if not isinstance(atom, Var):
            return atom
        if self.claim(atom):
            return atom
        view = self.views.get(atom)
        if view and view.primitive is reshape and self.claim(view.inputs[0]):
            return self.view_step(view, view.inputs[0], self.in_memory(view.inputs[0]))
        return self.output(self.copied(atom))

    def claim(self, atom: Atom) -> bool:
        """Use an array as an output, if the program allocates it and no other output is it."""
        if not isinstance(atom, Var) or atom in self.given:
            return False
        if atom in self.recipes or atom in self.own:
            self.given.add(atom)
        return atom in self.given

    def schedule(self, nodes: Sequence[Node]) -> list[Node | KernelGroup]:
        users: dict[Var, set[KernelGroup]] = defaultdict(set)
        for position in range(len(nodes) - 1, -1, -1):
            node = nodes[position]
            for stage, write in self.writes.get(position, ()):
                group = self.group(stage, write.value.shape)
                self.add_write(group, write)
                if isinstance(write.value, Var):
                    users[write.value].add(group)
            if node.outputs and node.outputs[0] in self.recipes:
                self.place(node, position, users)
        # A group that was opened later holds earlier nodes, and so runs first within its stage.
        kernels = [(group.stage, 1, -i, group) for i, group in enumerate(self.groups)]
        steps = [(stage, 0, i, node) for i, (stage, node) in enumerate(self.steps)]
        ordered: list[tuple[int, int, int, Node | KernelGroup]] = [*steps, *kernels]
        return [entry[3] for entry in sorted(ordered, key=lambda entry: entry[:3])]

    def place(self, node: Node, position: int, users: dict[Var, set[KernelGroup]]) -> None:
        """Choose the kernel that computes a node, and store the outputs that others need."""
        first, costly = node.outputs[0], self.is_costly(node.outputs[0])
        stored = [var in self.urgent or var in self.given for var in node.outputs]
        readers = [users.pop(var, set()) if costly else set() for var in node.outputs]
        stages = [group.stage for groups in readers for group in groups]
        if not stages and not any(stored):
            return
        early = not stages or not self.urgent.isdisjoint(node.outputs)
        home = self.group(self.stage[first] if early else min(stages), first.shape)
        for var, is_stored, groups in zip(node.outputs, stored, readers):
            if is_stored or groups - {home}:
                self.layouts[var] = dense(var)
                at = _own_axes(dense(var), var.shape)
                self.add_write(home, Write("store", var, var, at, position))
        if not costly:
            return
        self.homes.update(dict.fromkeys(node.outputs, home))
        home.weight += 0 if node.primitive.is_view else cost_of(node)
        for atom, is_table in zip(node.inputs, table_flags(node)):
            if isinstance(atom, Var) and not is_table and _size(atom) == _size(first):
                users[atom].add(home)

    def group(self, stage: int, shape: Shape) -> KernelGroup:
        key = stage, squeezed(shape)
        group = self.open.get(key)
        if group is None or group.weight > _MOST_WEIGHT:
            group = self.open[key] = KernelGroup(*key)
            self.groups.append(group)
        return group

    def add_write(self, group: KernelGroup, write: Write) -> None:
        group.writes.append(write)
        group.weight += 1 if write.buffer is None else _WRITE_WEIGHT
