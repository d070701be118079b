"""Statements that hold others: loops, branches and calls, and the ways to hand values on."""

import numpy as np

from differential.loops import accesses
from differential.loops.scope import Scope, Unsuitable

DEEPEST = 3


def grow(scope, count):
    """Adds statements, for as long as the program has any left."""
    for _ in range(count):
        if scope.program.statements_left > 0:
            scope.program.statements_left -= 1
            add(
                scope, scope.program.flat | (scope.program.nesting if scope.depth < DEEPEST else {})
            )


def add(scope, statements):
    """Adds one of the statements that suit the scope."""
    while True:
        before = list(scope.lines), list(scope.own), list(scope.unused), scope.checksum
        try:
            return scope.rng.choices(list(statements), statements.values())[0](scope)
        except Unsuitable:
            scope.lines, scope.own, scope.unused, scope.checksum = before


def listed(items):
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def operands(scope):
    """Variables to hand in. Some have one type, so that they can change places, or are the same."""
    rng = scope.rng
    names = [scope.array() if rng.random() < 0.8 else scope.pick("f", [0])]
    for _ in range(rng.choice([0, 1, 1, 2])):
        twins = scope.alike(scope.type(names[0]), scope.names)
        names.append(scope.use(rng.choice(twins)) if rng.random() < 0.55 else scope.pick("fib"))
    return names


def checksums(scope):
    """The checksum to hand in, as a list. Without one, what a body does not return is dead."""
    wanted = scope.program.risk == "singular" or scope.rng.random() < 0.6
    if not wanted:
        return []
    return [scope.checksum or scope.cast(scope.scalar(), np.dtype(float))]


class Body(Scope):
    """A function that takes values of some types, and returns values of the same types."""

    def __init__(self, outer, given, checksum, *, extra=(), trips=1, conditional=False):
        program = outer.program
        self.carries = [program.variable("c", *outer.type(text)) for text in given]
        super().__init__(program, [*extra, *self.carries], outer)
        self.outer, self.trips = outer, outer.trips * max(trips, 1)
        self.draws = outer.draws and not (conditional and program.has_lanes)
        self.checksum = program.variable("sum", (), "float64") if checksum else None
        self.taken = self.carries + [self.checksum] * bool(checksum)

    def successor(self, carry):
        """What takes a carry's place: most often the newest value of its type."""
        rng, type_ = self.rng, self.type(carry)
        made = self.alike(type_, self.own[len(self.parameters) :])
        waiting = self.alike(type_, self.unused)
        if (waiting or made) and rng.random() < (0.9 if waiting else 0.4):
            return self.use((waiting or made)[-1])
        name = rng.choice(self.alike(type_, self.names))
        options = [carry, name, rng.choice(self.alike(type_, self.parameters))]
        options += [f"{name}.T"] * 2 * (len(type_[0]) > 1 and type_[0] == type_[0][::-1])
        if type_[0]:
            options += [rng.choice([f"{name}[::-1]", f"np.broadcast_to({name}[-1], {type_[0]})"])]
        if type_[1].kind == "f":
            options += [self.cast(f"np.sin({carry} + {self.scalar()})", type_[1])] * 2
        return rng.choice(options)

    def successors(self):
        """The next carries. Those of one type may rotate."""
        texts = [self.successor(carry) for carry in self.carries]
        first = self.type(self.carries[0])
        twins = [i for i, carry in enumerate(self.carries) if self.type(carry) == first]
        if self.rng.random() < 0.35:
            moved = dict(zip(twins, [texts[i] for i in twins[1:] + twins[:1]]))
            texts = [moved.get(i, text) for i, text in enumerate(texts)]
        return texts

    def closing_checksum(self):
        if not self.checksum:
            return []
        self.add_to_checksum(self.unused[-3:])
        return [self.checksum]

    def results(self):
        return [*self.successors(), *self.closing_checksum()]

    def define(self, parameters, result, *first_lines):
        name = self.program.name("g")
        lines = [*first_lines, *self.lines, f"return {result}"]
        self.outer.lines += [f"def {name}({parameters}):", *[f"    {line}" for line in lines]]
        return name


def receive(scope, given, checksum):
    """New variables for what a body hands back, as the target of an assignment."""
    names = [scope.program.variable("v", *scope.type(text)) for text in given]
    scope.declare(names)
    if not checksum:
        return names
    total = scope.program.variable("sum", (), "float64")
    if scope.checksum:
        scope.checksum = total
    else:
        scope.declare([total])
    return [*names, total]


def scan_length(scope):
    length = scope.rng.choices([0, 1, 2, 3, 4, 5, 9, 19, 37], [1, 1.5, 4, 6, 3, 1, 1, 0.6, 0.3])[0]
    return min(length, scope.program.most_trips // scope.trips)


def sequences(scope, length):
    """A scan's ``xs``: a counter, and rows of variables."""
    texts = [f"np.arange({length})"] * (scope.rng.random() < 0.85)
    for _ in range(scope.rng.choice([0, 1, 1, 2])):
        name = scope.array("fib")
        if scope.shape(name)[0] >= length:
            texts.append(scope.rng.choice([name, f"{name}[::-1]"]) + f"[:{length}]")
        elif scope.samples[name].size * length <= scope.program.most_elements:
            texts.append(scope.floats((length, *scope.shape(name))))
    return texts


def stacked_outputs(body, following, length):
    """A scan's ``ys``. They may be carries, old or new."""
    if not length and body.program.risk:  # the oracle would have to run the body for their types
        return []
    names = body.unused[-2:] + body.rng.choices(body.own, k=body.rng.random() < 0.4)
    names += following[:1] * (body.rng.random() < 0.2)
    fits = lambda text: body.sample(text).size * length <= body.program.most_elements
    return [body.use(text) for text in names if fits(text) and len(body.shape(text)) < 3]


def scan(scope):
    rng, program, length = scope.rng, scope.program, scan_length(scope)
    given, checksum, xs = operands(scope), checksums(scope), sequences(scope, length)
    rows = [program.variable("r", scope.shape(x)[1:], scope.type(x)[1]) for x in xs]
    body = Body(scope, given, checksum, extra=rows, trips=length)
    grow(body, rng.randint(1, 3))
    following = body.successors()
    ys = stacked_outputs(body, following, length)
    result = f"{listed(following + body.closing_checksum())}, {listed(ys)}"
    unpacked = [f"{listed(body.taken)} = carry", *[f"{listed(rows)} = row"] * bool(rows)]
    call = [body.define("carry, row", result, *unpacked), listed(given + checksum)]
    call += [listed(xs) if xs else f"length={length}"]
    call += [f"{option}=True" for option in ("reverse", "checkpoint") if rng.random() < 0.2]
    stacks = [program.variable("v", (length, *body.shape(y)), body.type(y)[1]) for y in ys]
    targets = f"{listed(receive(scope, given, checksum))}, {listed(stacks)}"
    scope.lines.append(f"{targets} = dc.scan({', '.join(call)})")
    scope.declare(stacks if length else [])


def while_loop(scope):
    rng, most = scope.rng, min(scope.rng.randint(2, 5), scope.program.most_trips // scope.trips)
    given, checksum = operands(scope), checksums(scope)
    test = f"carry[0] < {scope.integer()} % {most + 1}"
    if rng.random() < 0.25:
        test = f"({test}) & (np.mean(carry[1]) < {scope.number()} + 0.5)"
    counter = scope.program.variable("i", (), "int64")
    body = Body(scope, given, checksum, extra=[counter], trips=most, conditional=True)
    grow(body, rng.randint(1, 3))
    result = listed([f"{counter} + 1", *body.results()])
    step = body.define("carry", result, f"{listed([counter, *body.taken])} = carry")
    start = ["np.int64(0)", *given]
    call = f"dc.while_loop(lambda carry: {test}, {step}, {listed(start + checksum)})"
    scope.lines.append(f"{listed(receive(scope, start, checksum))} = {call}")


def function(scope, given, checksum, fill, *, conditional=False):
    body = Body(scope, given, checksum, conditional=conditional)
    fill(body)
    return body.define(", ".join(body.taken), listed(body.results()))


def branch_on(scope, given, fills):
    checksum, flag = checksums(scope), scope.flag()
    sides = [function(scope, given, checksum, fill, conditional=True) for fill in fills]
    call = f"dc.cond({', '.join([flag, *scope.rng.sample(sides, 2), *given, *checksum])})"
    scope.lines.append(f"{listed(receive(scope, given, checksum))} = {call}")


def cond(scope):
    counts = scope.rng.randint(1, 2), scope.rng.randint(0, 1)
    branch_on(scope, operands(scope), [lambda body, n=n: grow(body, n) for n in counts])


def conditional_write(scope):
    write = lambda body: accesses.updated(body, body.carries[0])
    branch_on(scope, [accesses.target(scope)], [write, lambda body: None])


def call(scope):
    given, checksum = operands(scope), checksums(scope)
    inner = function(scope, given, checksum, lambda body: grow(body, scope.rng.randint(1, 2)))
    text = f"dc.{scope.rng.choice(['jit', 'checkpoint'])}({inner})({', '.join(given + checksum)})"
    scope.lines.append(f"{listed(receive(scope, given, checksum))} = {text}")


LOOPS = {scan: 4, while_loop: 3}
STATEMENTS = LOOPS | {cond: 3, conditional_write: 2, call: 1}
