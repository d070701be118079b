"""Recovers branches from if-converted scalar code.

A lifted ``if`` and an ``np.where`` both arrive as a ``select`` between two computed sides. The
*demand* of a statement is the condition under which anything needs it. Costly runs of statements
with one demand become a *region*, which a vector of elements skips when none of them needs it.
"""

from __future__ import annotations

import functools
import heapq
from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dualcast._base.types import BOOL, ArrayType
from dualcast._compiler.kernel_ops import GATHER_COST, LOAD_COST, basic_cost
from dualcast._ir.graph import Atom, Var, variables
from dualcast._ir.kernel import (
    Block,
    Check,
    Compute,
    Load,
    Position,
    Statement,
    When,
    While,
    defined,
    operands,
    walk,
)

#: A condition, by the position of the statement that computes it, and the value it must have.
Literal: TypeAlias = tuple[int, Var, bool]
#: An OR of ANDs.
Demand: TypeAlias = frozenset[frozenset[Literal]]
#: The registers that guards have computed, by operation and operands. A region has its own scope.
_Guards: TypeAlias = ChainMap[tuple[object, ...], Var]


class DemandRun(NamedTuple):
    demand: Demand
    statements: list[Statement]


_ALWAYS: Demand = frozenset([frozenset()])
#: Larger demands are weakened, which is always safe, and keeps the pass linear.
_MOST_TERMS, _MOST_LITERALS = 4, 32
#: The least cost that pays for a branch which may be mispredicted, and for one that cannot be.
_WORTH_A_TEST, _WORTH_AN_INVARIANT_TEST = 14, 5
_TYPICAL_TRIPS = 8


def reads(statement: Statement) -> list[Var]:
    """The registers from outside that a statement uses."""
    if not isinstance(statement, (When, While)):
        return variables(operands(statement))
    inside = list(walk([statement]))
    own = {var for inner in inside for var in defined(inner)}
    atoms = [atom for inner in inside for atom in operands(inner)]
    return list(dict.fromkeys(a for a in atoms if isinstance(a, Var) and a not in own))


def all_reads(statements: Sequence[Statement]) -> list[Var]:
    return [var for statement in statements for var in reads(statement)]


def is_pure(statement: Statement) -> bool:
    """Whether it is harmless to run on any operands. A loop is not: it may never end."""
    return isinstance(statement, (Compute, Load, Position))


def _is_skippable_loop(statement: Statement) -> bool:
    """Whether a loop is costly enough to always get a region, and has no check to run.

    The region's guard then keeps the loop from running on operands that were skipped.
    """
    return (
        isinstance(statement, While)
        and cost(statement) >= _WORTH_A_TEST
        and not any(isinstance(inner, While) for inner in walk(statement.head))
        and not any(isinstance(inner, Check) for inner in walk([statement]))
    )


def _guarded(statement: Statement, needed: Var) -> Statement:
    """A region may run for elements that do not need it. A loop must not iterate for those."""
    if not isinstance(statement, While):
        return statement
    test = Var(ArrayType((), BOOL))
    head = (*statement.head, Compute(test, "bitwise_and", (statement.test, needed)))
    return statement._replace(head=head, test=test)


def cost(statement: Statement) -> int:
    match statement:
        case Compute():
            return basic_cost(statement.op)
        case Load():
            return GATHER_COST if statement.subscripts else LOAD_COST
        case When():
            return 1 + sum(cost(inner) for inner in statement.body if not _calls_libm(inner))
        case While():
            return _TYPICAL_TRIPS * (1 + sum(map(cost, statement.head + statement.body)))
    return LOAD_COST


def _saving(statement: Statement) -> int:
    """The cost saved by skipping a statement. Skipping a load may save a cache miss."""
    return max(cost(statement), _WORTH_AN_INVARIANT_TEST if isinstance(statement, Load) else 0)


def _calls_libm(statement: Statement) -> bool:
    return isinstance(statement, Compute) and statement.op == "libm"


def with_regions(
    statements: Sequence[Statement], results: Sequence[Atom], invariant: Collection[Var] = ()
) -> Block:
    """The statements that the effects and ``results`` need, in a good order and in regions.

    ``invariant`` holds the registers that are the same for neighbouring elements.
    """
    wanted = variables(results)
    order = _in_order_of_need(statements, wanted)
    runs = _runs(order, _demands(order, wanted, invariant))
    return _Nesting(runs, wanted, invariant).block(range(len(runs)), _ALWAYS, ChainMap())


class _Nesting:
    """Puts runs into regions, with those of a narrower demand inside the one before them."""

    def __init__(
        self, runs: Sequence[DemandRun], wanted: list[Var], invariant: Collection[Var]
    ) -> None:
        self.runs, self.invariant = runs, invariant
        self.last_read: dict[Var, int] = {}
        for i, (demand, run) in enumerate(runs):
            self.last_read.update(dict.fromkeys([*_conditions(demand), *all_reads(run)], i))
        self.last_read.update(dict.fromkeys(wanted, len(runs)))

    def block(self, span: range, given: Demand, guards: _Guards) -> Block:
        block: list[Statement] = []
        start = span.start
        while start < span.stop:
            region = self.region(start, span.stop, given)
            if region is None:
                block += self.runs[start].statements
                start += 1
            else:
                demand, stop = region
                needed = _guard(demand, block, guards)
                body = self.block(range(start, stop), demand, guards.new_child())
                body = tuple(_guarded(statement, needed) for statement in body)
                outs = [v for s in body for v in defined(s) if self.last_read.get(v, -1) >= stop]
                block.append(When(needed, body, tuple(outs)))
                start = stop
        return tuple(block)

    def region(self, start: int, limit: int, given: Demand) -> tuple[Demand, int] | None:
        """The guard and the end of the region that starts at a run, if one pays for its test."""
        exact = self.runs[start].demand
        terms = {frozenset(x for x in term if x[1] in self.invariant) for term in exact}
        for demand, least in ((_simplest(terms), _WORTH_AN_INVARIANT_TEST), (exact, _WORTH_A_TEST)):
            if _implies(given, demand):
                continue
            stop = start + 1
            while stop < limit and _implies(self.runs[stop].demand, demand):
                stop += 1
            if sum(_saving(s) for run in self.runs[start:stop] for s in run.statements) >= least:
                return demand, stop
        return None


def _implies(narrow: Demand, wide: Demand) -> bool:
    return all(any(other <= term for other in wide) for term in narrow)


def _conditions(demand: Demand) -> Iterator[Var]:
    return (var for term in demand for _, var, _ in term)


def _in_order_of_need(statements: Sequence[Statement], wanted: list[Var]) -> list[Statement]:
    """Depth first from the effects, so a condition comes before the sides that it picks from."""
    maker = {var: i for i, statement in enumerate(statements) for var in defined(statement)}
    checks = [i for i, s in enumerate(statements) if any(isinstance(x, Check) for x in walk([s]))]
    writes = [i for i, s in enumerate(statements) if not defined(s)]
    pending = [*checks, *writes, *(maker[var] for var in wanted if var in maker)][::-1]
    order: dict[int, Statement] = {}
    while pending:
        statement = statements[pending[-1]]
        sources = [maker[var] for var in reads(statement) if var in maker]
        missing = [i for i in sources if i not in order]
        if missing:
            pending += missing[::-1]
        else:
            order[pending.pop()] = statement
    return list(order.values())


def _demands(
    order: Sequence[Statement], wanted: list[Var], invariant: Collection[Var]
) -> list[Demand]:
    place = {var: i for i, statement in enumerate(order) for var in defined(statement)}
    rare = {var for statement in order if _calls_libm(statement) for var in defined(statement)}
    needs: dict[Var, set[frozenset[Literal]]] = defaultdict(set)
    for var in wanted:
        needs[var] |= _ALWAYS
    demands = []
    for i in range(len(order) - 1, -1, -1):
        statement, demand = order[i], _ALWAYS
        if is_pure(statement) or _is_skippable_loop(statement):
            # A condition that is computed later cannot guard this statement.
            terms = {term for var in defined(statement) for term in needs.pop(var, ())}
            demand = _simplest({frozenset(x for x in term if x[0] < i) for term in terms})
        demands.append(demand)
        for var, gate, value in _uses(statement, rare, invariant):
            if not isinstance(gate, Var):
                needs[var] |= demand
                continue
            literal = (place.setdefault(gate, -len(place)), gate, value)  # negative if outside
            needs[var] |= {_narrowed(term, literal) for term in demand}
    return demands[::-1]


def _narrowed(term: frozenset[Literal], literal: Literal) -> frozenset[Literal]:
    """In a long chain of ``elif``, the latest conditions are the most selective: drop the first."""
    if len(term) >= _MOST_LITERALS:
        term -= {min(term, key=_rank)}
    return term | {literal}


def _uses(
    statement: Statement, rare: Collection[Var], invariant: Collection[Var]
) -> Iterator[tuple[Var, Atom | None, bool]]:
    """Each register that a statement reads, with the condition under which its value matters."""
    gates: Sequence[tuple[Atom | None, bool]] = []
    if isinstance(statement, Compute):
        first, last = statement.args[0], statement.args[-1]
        if statement.op == "select":
            # The usual side of a fallback to the C library is not worth a test.
            slow = [isinstance(side, Var) and side in rare for side in statement.args[1:]]
            sides = [(None if slow[i] > slow[1 - i] else first, bool(i)) for i in (1, 0)]
            gates = [(None, True), *sides]
        elif statement.op in ("bitwise_and", "bitwise_or") and last.dtype == BOOL:
            # Either operand can make the other needless. An ``or`` seldom does for a whole group.
            both = statement.op == "bitwise_and"
            if isinstance(last, Var) and last in invariant:
                gates = [(last, both), (None, True)]
            elif both or (isinstance(first, Var) and first in invariant):
                gates = [(None, True), (first, both)]
    if not gates:
        return ((var, None, True) for var in reads(statement))
    return ((a, *gate) for a, gate in zip(operands(statement), gates) if isinstance(a, Var))


def _simplest(terms: set[frozenset[Literal]]) -> Demand:
    """A short demand that holds wherever one of the terms does."""
    if len(terms) == 1:
        return frozenset(terms)
    while len(terms) <= _MOST_TERMS**2:
        terms = {term for term in terms if not any(other < term for other in terms)}
        shorter = {term: _without_complement(term, terms) for term in terms}
        if all(term == short for term, short in shorter.items()):
            break
        terms = set(shorter.values())
    return frozenset(terms if len(terms) <= _MOST_TERMS else [frozenset.intersection(*terms)])


def _without_complement(
    term: frozenset[Literal], terms: Collection[frozenset[Literal]]
) -> frozenset[Literal]:
    """``a or (not a and b)`` is ``a or b``."""
    for place, var, value in sorted(term, key=lambda literal: literal[0]):
        rest = term - {(place, var, value)}
        flipped = rest | {(place, var, not value)}
        if any(other <= flipped and other != term for other in terms):
            return rest
    return term


def _runs(order: Sequence[Statement], demands: Sequence[Demand]) -> list[DemandRun]:
    """The statements in runs of equal demand, each as long as the dependencies allow."""
    place = {var: i for i, statement in enumerate(order) for var in defined(statement)}
    waiting, followers = [0] * len(order), defaultdict(list)
    ready: dict[Demand, list[int]] = defaultdict(list)
    effect = None
    for i, statement in enumerate(order):
        inputs = [*reads(statement), *_conditions(demands[i])]
        sources = {place[var] for var in inputs if var in place}
        if isinstance(statement, (Check, While)):  # a check may protect a later loop
            sources, effect = sources if effect is None else sources | {effect}, i
        waiting[i] = len(sources)
        for source in sources:
            followers[source].append(i)
        if not sources:
            ready[demands[i]].append(i)
    runs, done = [], [False] * len(order)
    for first, demand in enumerate(demands):
        if done[first]:
            continue
        run, queue = [], ready[demand]
        while queue:
            i = heapq.heappop(queue)
            run.append(order[i])
            done[i] = True
            for follower in followers[i]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready[demands[follower]], follower)
        runs.append(DemandRun(demand, run))
    return runs


def _guard(demand: Demand, block: list[Statement], known: _Guards) -> Var:
    """Computes a demand at the end of a block, reusing the parts that earlier guards have."""

    def apply(op: str, *args: Var) -> Var:
        if (op, *args) not in known:
            out = known[op, *args] = Var(ArrayType((), BOOL))
            block.append(Compute(out, op, args))
        return known[op, *args]

    def joined(op: str, parts: list[Var]) -> Var:
        return functools.reduce(functools.partial(apply, op), parts)

    terms = sorted(([*term] for term in demand), key=lambda term: sorted(map(_rank, term)))
    factors = [
        [var if value else apply("invert", var) for _, var, value in sorted(term, key=_rank)]
        for term in terms
    ]
    return joined("bitwise_or", [joined("bitwise_and", term) for term in factors])


def _rank(literal: Literal) -> tuple[int, bool]:
    return literal[0], literal[2]
