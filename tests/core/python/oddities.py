"""Python that the lifter may not support, mixed into the random programs of ``programs``.

In the tables, ``$A`` is any number, ``$I`` any integer and ``$C`` any condition. ``$B`` is a block
of statements. Other names are from ``world``, or the program's ``x``, ``y``, ``a`` and ``b``.

Not here, since the manual gives them as limits: the text of a traced element, and the type tests
that can tell it from a plain one.
"""

import re

from core.python.programs import Writer

NUMBERS = r"""
noted($A)
counted($A)
remembers($A)
(print("seen", end=";") or $A)
($A + HOST.random())
($A + GENERATOR.normal())
($A * (next(STREAM) % 3))
memoised(int($I) % 3)
by_type($A)
gathers($A, *WEIGHTS, **NAMES)
gathers(*($A, $A), scale=$A, first=1)
gathers($A, **NAMES, **{"a": 1})
gathers(first=$A)
halved($A)
power(math.sin($A), 3)
power(math.sin($A), int($I) % 3)
own_builtins($A)
item_of_table(1)
sum(twice($A))
sum(delegates($A))
sum(gives_up($A))
sum(stops($A))
next(twice($A))
next(iter(WEIGHTS))
any(v > -9 for v in gives_up($A))
any(logs_then_gives_up(1 + $A))
sum(v for v, _ in zip(endless($A), range(3)))
sum(v for _, v in zip(range(1), gives_up($A)))
sum(itertools.islice(endless($A), 3))
sum(itertools.chain(WEIGHTS, [$A]))
sum(itertools.accumulate([$A, $A]))
sum(u * v for u, v in itertools.product(WEIGHTS, (x, y)))
sum(itertools.starmap(operator.mul, [(x, y)]))
functools.reduce(operator.add, ($A, $A), 1)
functools.partial(gathers, $A, scale=2)(1)
operator.itemgetter(1)(($A, $A))
operator.attrgetter("gain")(SPACE)
operator.iadd($A, 1)
sum({k: k * $A for k in range(3)}.values())
sum({1, 2, int($I) % 4})
len({x, y, 0.5})
sum([u * v for u in (x, y) for v in WEIGHTS if u > v])
sum([(w := u * 2) + w for u in (x, y)])
sum(g() for g in [lambda: k * x for k in range(3)])
sum(g() for g in (lambda: k * x for k in range(3)))
sum(g() for g in [lambda k=k: k * x for k in range(3)])
sum([x for x in (x, y, 1)])
sum(map(abs, filter(None, ($A, 0, $A))))
sum(sum((($A,), ($A,)), ()))
sum([$A] * 3)
sorted([$A, $A])[0]
max($A, $A, key=abs)
max($A, $A, default=0)
max([], default=$A)
min(*[])
statistics.fmean([$A, $A])
bisect.bisect(sorted(WEIGHTS), $A)
len(str(int($I)))
len(f"{$I:>4}")
len("%d" % $I)
float(f"{0.25:.1f}")
int("12")
len("a,b".split(","))
ord("abc"[$I % 3])
NAMES["a" if $C else "b"]
NAMES.get("c", $A)
NAMES.get("a", default=1)
NAMES["c" if $C else "a"]
NAMES.values()[0]
sum(reversed(NAMES.values()))
BY_NUMBER[$I % 4]
BY_NUMBER.get($I, $A)
BY_NUMBER.get(x, 3)
{0.1: 1, 0.5: 2}.get(x, 3)
{1: 2, True: 3, 1.0: 4}[1]
{**NAMES, "a": $A}["a"]
dict(u=$A)["u"]
DEFAULTS[int($I) % 3]
LENIENT["z"]
PROXY["z"]
(METRES * $A)
(ODD + $A)
(WIDE * $A)
(MANY_METRES[$I % 12] * $A)
(MANY_LEVELS[$I % 12] * $A)
sum(m * x for m in MANY_METRES * 4)
[*reversed(FORWARDS)][0]
[*reversed(Stubborn(x, y))][0]
SHIFTED[$I % 2]
sum(SHIFTED)
MASKED[0]
Point($A).norm
(Point($A) + Point(1, $A)).v
Point($A)._replace(v=y).v
Point(*WEIGHTS).u
tuple.__new__(Point, (x,)).v
Pair($A).u
dataclasses.replace(PAIR, v=$A).v
PAIR.u
Mode.HARD.value
Mode(1 + int($I) % 2).value
Mode["SOFT"].value
(Mode.SOFT if $C else Mode.HARD).value
sum(mode.value for mode in Mode)
(Level.HIGH * $A)
Doubled.ONE.value
(VECTOR + $A)
(2 * VECTOR)
(-VECTOR)
float(VECTOR)
math.sin(VECTOR)
WEIGHTS[VECTOR]
VECTOR[$I % 4]
sum(VECTOR)
VECTOR($A)
(Vector($A) + 1)
MODEL.scaled($A)
Base.scaled(MODEL, $A)
MODEL.plain
MODEL.firm
MODEL.absent
MODEL.spare
MODEL.other
MODEL.watched
MODEL.lazy
getattr(MODEL, "other", $A)
getattr(SLOTTED, "empty", $A)
getattr(SPACE, "gain" if $C else "other", 2)
getattr(x, "units", 2)
vars(SPACE)["gain"]
SLOTTED.empty
SNEAKY.rate
Shadowed.rate
Spied.rate
(THIRD * int($I))
float(THIRD * 3 + $A)
float(TENTH * int($I))
(TENTH * $A)
float(Fraction(int($I), 7))
(2**70 // 3**40)
((int($I) + 2**61) * 4 % 7)
((int($I) << 70) >> 69)
(int($I) ** 30 % 11)
pow(int($I), 5, 7)
(10**400 * $A)
(math.factorial(20 + int($I) % 4) % 23)
int($I).bit_length()
(($C) + ($C))
(($C) * $A)
(-($C))
(bool($C) + bool($C) - True)
(bool($C) << 2)
(($C) & ($C) | True)
WEIGHTS[bool($C)]
np.sum(TABLE[1:][True])
(1 / ($I % 2))
(1 / (int($I) % 2))
(1 / math.floor(math.sin($A)))
(1 / (0 * math.sin($A)))
(math.sin($A) % (0 if $C else 2))
abs(math.sin($A) ** 0.5)
((2 + abs(float($A))) ** 9000 * 0)
round($A, 1)
divmod($A, 0.7)[1]
math.frexp($A)[0]
math.fsum([$A, $A])
abs(complex($A, $A))
($A * 1j + 2).imag
cmath.exp(1j * $A).real
cmath.sqrt($A).imag
cmath.polar(complex($A, 1))[1]
(1 / complex(0, int($I) % 2)).imag
max(1j * x, 2).real
float(complex($A))
np.array([$A, $A]).sum()
(TABLE * $A)[1]
np.dot(TABLE[:2], [x, y])
(lambda *args, **named: len(args) + len(named))(*WEIGHTS, **NAMES)
(lambda abs: abs(x))(math.cos)
eval("x + 1", {"x": x})
locals()["x"]
__import__("math").e
undefined_name
copy.deepcopy([$A])[0]
len(str(x)) * 0
float(Decimal($A))
float(f"{$A:.1f}") * 0
float.fromhex(float(x).hex())
(2 ** -int($I))
(math.floor($A) ** -1)
(math.floor($A) << math.floor(y))
(math.sin($A) // 0)
divmod(math.sin($A), int($I) % 2)[1]
(0 ** math.sin($A))
math.sin($A).real
round(math.sin($A))
round(math.sin($A), 2)
math.prod(twice($A))
math.gcd(int($I), 6)
math.comb(10**6, 10**5 if x > 9 else 2)
[(1, 2.5), (3, 4.5)][$I % 2][1]
MANY_PAIRS[$I % 12][1]
sum(k * u for k, u in MANY_PAIRS * 3)
np.size($A)
np.ndim(TABLE)
np.vectorize(abs)($A)
np.float32($A).item() * 0
(None + $A)
"""

CONDITIONS = r"""
HOLLOW
VECTOR
Shadowed
Mode
MODEL
NAMES.keys()
Shadowed == int
VECTOR == 3
VECTOR < $A
$A in VECTOR
PAIR == Pair(0.5)
x is y
x is x
(x > 0) is True
(math.sin(x) > 0) is True
bool($C) is False
($A if $C else None) is None
(Mode.SOFT if $C else Mode.HARD) is Mode.SOFT
Level.LOW == 1
x in (x, 1)
x in [y, 0.5]
x not in TABLE
NAN in (1, NAN)
(x, 1) == (x, 1)
[x, 1] == [x, 1]
(x, y) < (y, x)
x in TENTHS
x in {0.1, 0.5}
x in {0.1: 1}
x in BY_NUMBER
x in BY_NUMBER.keys()
[x] in {1, 2}
$I in {1, 2}
int($I) in range(1, 10**12, 2)
int($I) not in range(4, -3, -2)
$I in range(3)
"a" in ("abc" if $C else "xyz")
"a" in NAMES
NAMES.keys() == ("a", "b")
isinstance(NAMES.values(), tuple)
isinstance(int | float, tuple)
isinstance(x, float)
isinstance(math.sin(x), int | float)
isinstance($I, int)
isinstance(DISGUISED, float)
isinstance(METRES, float)
isinstance(WEIGHTS, collections.abc.Sequence)
isinstance(x, typing.SupportsFloat)
type(WIDE) is np.float64
callable(VECTOR)
isinstance(x, numbers.Real)
isinstance(x, collections.abc.Iterable)
isinstance($A if $C else 1, (list, str))
isinstance($A if $C else 1, int)
isinstance(Point(x), tuple)
hasattr(x, "__len__")
hasattr(math.sin(x), "dtype")
x.is_integer()
(x, 1) in {(0.1, 1), (0.5, 1)}
x in BY_NUMBER.values()
("a", 0.5) in NAMES.items()
hasattr(MODEL, "other")
hasattr(SLOTTED, "empty")
str(1.0) < "2"
int($I) + 2**60 == 2.0**60
int($I) + 2**60 > 2.0**60
math.tanh(x * 100) * 2.0**60 < 2**60 + 1
THIRD < $A
complex($A) == $A
"""

STATEMENTS = r"""
try:
    a = math.log($A)
except ValueError:
    $B

try:
    a = 1 / (0 * math.sin(x))
except ZeroDivisionError:
    a = y

try:
    a = x if $C else y
except Exception:
    a = 7

try:
    a = float(x)
except (TypeError, ValueError):
    a = 7

try:
    a = dc.broadcast(lambda u: noted(u) if u > 0 else -u, x)
except Exception:
    a = 7

try:
    $B
finally:
    LOG.append("finally")

try:
    b = WEIGHTS[$I % 5]
except IndexError:
    b = $A
else:
    $B

try:
    raise ExceptionGroup("both", [KeyError(1)])
except* KeyError:
    a = $A

with logging() as b:
    $B

with contextlib.suppress(KeyError):
    a = BY_NUMBER[int($I) % 5]

with np.errstate(all="ignore"):
    $B

match $I % 4:
    case 0 | 1:
        $B
    case k if k > 2:
        a = k * x
    case _:
        $B

match (x, y > 0):
    case (u, True):
        a = u
    case (u, *rest):
        a = -u

match [x, y] if $C else x:
    case [u]:
        a = -u
    case [u, *_, v]:
        a = u * v

match WEIGHTS if $C else "abc":
    case [u, *rest]:
        a = u + len(rest)

try:
    a = len(x)
except TypeError:
    a = 2 * x

try:
    a = memoised(x)
except TypeError:
    a = 7

match PAIR:
    case Pair(u, v=0.25):
        a = u * $A

match NAMES:
    case {"a": u}:
        a = u * $A

global COUNT
COUNT += 1

SPACE.gain += 0.125
a = SPACE.gain * $A

def bump(v):
    nonlocal a
    a = a + math.sin(v)
    return a
b = bump($A) + a + bump(1)

def bumps():
    nonlocal a
    for k in range(3):
        a = a / 2
        yield k
for k in bumps():
    b = b + a

late = lambda: a
a = $A
b = late()

early = lambda v=a: v
a = $A
b = early()

pending = (a * k for k in range(3))
a = $A
b = sum(pending)

pending = map(lambda k: a * k, WEIGHTS)
a = $A
b = sum(pending) + sum(pending)

pending = zip(WEIGHTS, (x, y))
for _ in range(40):
    a = a / 2 + sum(u * v for u, v in pending)

pending = iter((x, y, 1))
for u in pending:
    a = u * next(pending, 2)

for u in gives_up($A):
    a = u
    break

for u in endless(math.sin($A)):
    if not abs(u) > 0.1:
        break
    a = a + u

for u in {3, 1, 20}:
    a = a / 2 + u

for key, u in NAMES.items():
    a = a * u if key == "a" else a + u

for letter in "ab":
    a = a + (letter == "b")

for k in range(-(2**62), 2**62):
    a = a + 1
    break

items = other = [x]
items.append($A)
a = sum(other)

items = [x, y]
other = items
other[0] = $A
a = items[0]

items = [x]
other = items
other += [y]
a = sum(items)

items = [x, y]
for u in items:
    if len(items) < 4:
        items.append(u / 2)
a = sum(items)

items = {}
items["u"] = $A
a = items.pop("u")

items = np.zeros(2)
items[0] = int($I)
a = items.sum()

first, *rest = $A, $A, $A
a = first - rest[-1]

a, b = twice($A)

a, b = WEIGHTS

a, b = endless($A)

(a, b), _ = Point($A), NAMES

spare = $A
if $C:
    del spare
a = spare

if $C:
    maybe = $A
a = maybe

spare = $A
reader = lambda: spare
del spare
a = reader()

import math as other
a = other.sin(0.5)

from operator import mul as times
a = times($A, $A)

import os.path
a = len(os.path.sep)

from math import nothing

if $C:
    import no_such_module

class Local:
    rate = 0.5
a = Local.rate * $A

def again(k):
    return x if k == 0 else 0.5 * again(k - 1)
a = again(3)

def annotated(v: noted(float) = 1) -> float:
    return v * y
a = annotated(x)

async def waits():
    return 1
a = a + 1

@functools.wraps(power)
def wrapped(v):
    return 2 * v
a = wrapped($A)

round = lambda v: 0.25
a = round($A)

if $C:
    raise Refusal(x, "refused")

if $C:
    raise ValueError(f"{x!r} and {noted(y):.2f}") from None

if $C:
    LOG.append("about to raise")
    raise KeyError(x)

if $C:
    raise (KeyError if $C else IndexError)

if $C:
    raise 3

if $C:
    raise

assert $C, noted("message")

message = f"{x:d}"

message = "%d %d" % (1,)

message = "%z" % 1
"""

TABLES = {
    "number": NUMBERS.strip().split("\n"),
    "condition": CONDITIONS.strip().split("\n"),
    "statement": STATEMENTS.strip().split("\n\n"),
}
ODDITIES = [(kind, text) for kind, table in TABLES.items() for text in table]


class OddWriter(Writer):
    """Writes a program that has the given oddities, where chance puts them or else at its end."""

    def __init__(self, seed, oddities):
        super().__init__(seed)
        self.waiting = list(oddities)

    def taken(self, kind, chance):
        found = [oddity for oddity in self.waiting if oddity[0] == kind]
        if not found or "a" not in self.floats or self.random.random() > chance:
            return None
        self.waiting.remove(found[0])
        return found[0][1]

    def filled(self, text):
        holes = {"A": self.number, "I": self.integer, "C": self.condition}
        return re.sub(r"\$([AIC])", lambda hole: f"({holes[hole[1]](0)})", text)

    def number(self, depth=2):
        text = self.taken("number", 0.1)
        return self.filled(text) if text else super().number(depth)

    def condition(self, depth=1):
        text = self.taken("condition", 0.4)
        return f"({self.filled(text)})" if text else super().condition(depth)

    def assignment(self, indent, depth, looping):
        text = self.taken("statement", 0.4)
        if text:
            self.statement(text, indent, looping)
        else:
            super().assignment(indent, depth, looping)

    def statement(self, text, indent, looping):
        for line in text.split("\n"):
            if line.endswith("$B"):
                self.block(indent + line.index("$") // 4, 0, looping)
            else:
                self.emit(indent, self.filled(line))

    def program(self, depth):
        self.emit(0, "def f(x, y, n):")
        self.emit(1, "a, b, m = x, 0.5 * y, n")
        self.floats, self.integers = ["x", "y", "a", "b"], ["n", "m"]
        if depth:
            self.block(1, depth, False)
        while self.waiting:
            kind, text = self.waiting.pop()
            forms = {"number": "b = b + {}", "condition": "a = a + 1 if ({}) else -a"}
            self.statement(forms.get(kind, "{}").format(text), 1, False)
        self.emit(1, "return a + 0.5 * b")
        return "\n".join(["def pick(table, i):", "    return table[i]", *self.lines])


def alone(position):
    """The source of a program with little in it but one oddity."""
    return OddWriter(position, [ODDITIES[position]]).program(0)


def mixed(seed):
    """The source of a random program with one or two oddities."""
    writer = OddWriter(seed, [])
    writer.waiting = writer.random.sample(ODDITIES, writer.random.choice([1, 1, 2]))
    return writer.program(2)
