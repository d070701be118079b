"""Statements that read and write parts of arrays, and views that outlive a write."""


def window(scope, length):
    width = scope.rng.randint(1, min(length, scope.rng.choice([3, 3, 24])))
    if scope.rng.random() < 0.75:
        start = scope.assign(f"{scope.integer()} % {length - width + 1}")
        return f"{scope.use(start)} : {start} + {width}"
    start = scope.rng.randint(0, length - width)
    return f"{start}:{start + width}{scope.rng.choice(['', '', ':2'])}"


def index_array(scope, length):
    """Positions with repeats, some of them negative."""
    if scope.rng.random() < 0.3:
        name = scope.array("i")
        return f"np.ravel({name})[:5] % {length}"
    offsets = [scope.rng.randrange(3) for _ in range(scope.rng.randint(2, 4))]
    return f"({scope.integer()} + np.array({offsets})) % {length} - {scope.rng.choice([0, length])}"


def key(scope, name):
    """The subscript of an element, a row, a column, a window or some scattered parts."""
    rng, shape = scope.rng, scope.shape(name)
    parts = [scope.index(n) if rng.random() < 0.5 else ":" for n in shape]
    axis = rng.randrange(len(shape))
    special = rng.choices([type(scope).index, window, index_array], [5, 2, 1.5])[0]
    parts[axis] = special(scope, shape[axis])
    return ", ".join(parts)


def view(scope, name):
    shape = scope.shape(name)
    row = f"{scope.traced(name)}[{scope.index(shape[0])}]"
    return scope.rng.choice([name, f"{name}.T", f"{name}[::-1]", f"{name}[..., -2:]", row, row])


def read(scope):
    name = scope.array(scope.rng.choice(["f", "f", "fib"]))
    scope.assign(f"{scope.traced(name)}[{key(scope, name)}]")


def store(scope, name, copy):
    """The line that writes a part of ``copy``, which has the type of ``name``."""
    subscript, dtype = key(scope, name), scope.type(name)[1]
    shape = scope.shape(f"{name}[{subscript}]") if scope.rng.random() < 0.8 else ()
    value = scope.of_type(shape, dtype)
    forms = ["{0}[{1}] = {2}"] * 3
    if dtype.kind != "b":
        forms += ["{0}[{1}] += {2}", "{0}[{1}] -= {2}"]
        forms += ["np.add.at({0}, np.s_[{1}], {2})"] * (6 if "np." in subscript else 0)
    if dtype.kind == "f":
        forms += ["{0}[{1}] = np.sin({0}[{1}]) * {2}"]
    return scope.rng.choice(forms).format(copy, subscript, value)


def updated(scope, name):
    """A new variable: a copy of an array, with a write or two."""
    copy = scope.program.variable("v", *scope.type(name))
    stores = [store(scope, name, copy) for _ in range(scope.rng.choice([1, 1, 1, 2]))]
    made = f"dnp.array({name})" if scope.program.is_eager else f"{name}.copy()"
    scope.lines += [f"{copy} = {made}", *stores]
    scope.declare([copy])
    return copy


def target(scope):
    return scope.array(scope.rng.choice(["f", "f", "fib"]))


def write(scope):
    updated(scope, target(scope))


def selected_write(scope):
    name = target(scope)
    mask = scope.flag() if scope.rng.random() < 0.7 else f"{name} > {scope.number()}"
    sides = [name, scope.use(updated(scope, name))]
    scope.assign(f"np.where({mask}, {', '.join(scope.rng.sample(sides, 2))})")


def stale_read(scope):
    """Reads an old value, or a view of it, in a way that has to wait for the write."""
    name = scope.array()
    old = scope.use(scope.assign(view(scope, name)))
    new = updated(scope, name)
    element = ", ".join(map(scope.index, scope.shape(name)))
    scope.assign(f"{old} * np.cos({scope.rng.choice([f'{new}[{element}]', f'np.mean({new})'])})")


def overlapping_write(scope):
    """Writes a part of an array from another part of the same array."""
    name = target(scope)
    i, j = (scope.index(scope.shape(name)[0]) for _ in range(2))
    stores = [
        "{0}[1:] = {1}[:-1]",
        "{0}[:-1] = {1}[1:]",
        "{0}[...] = {1}[::-1]",
        "{0}[{2}] = {1}[{3}]; {0}[{3}] = {1}[{2}]",
        "{0}[{2}] = {1}[{3}][..., ::-1]" if len(scope.shape(name)) > 1 else "{0}[{2}] = {1}[{3}]",
    ]
    if len(shape := scope.shape(name)) == 2 and shape[0] == shape[1]:
        # Between overlapping vectors of different strides, NumPy reads what it has just written.
        stores += ["{0}[{2}] = {1}[:, {3}].copy()", "{0}[:, {2}] = {1}[{3}].copy()"]
        stores += ["{0}[...] = {1}.T"]
    copy = scope.assign(f"dnp.array({name})")
    source = scope.rng.choice([scope.traced(name), copy])
    scope.lines += scope.rng.choice(stores).format(copy, source, i, j).split("; ")


def guarded_read(scope):
    """Reads at a position that is out of range only when its branch is not taken."""
    name = scope.array()
    length = scope.shape(name)[0]
    at = scope.use(scope.assign(f"{scope.integer()} % 3 * {length - 1 or 1}"))
    branches = f"lambda a, i: {scope.traced('a')}[i], lambda a, i: -a[0]"
    scope.assign(f"dc.cond({at} < {length}, {branches}, {name}, {at})")


STATEMENTS = {
    read: 4,
    write: 8,
    selected_write: 2,
    stale_read: 3,
    overlapping_write: 2,
    guarded_read: 0.5,
}
