"""A process that keeps making new functions holds on to a bounded number of them."""

from limits.capped import run_capped

SCRIPT = """
import gc, warnings, weakref
from dualcast._transforms.broadcast import broadcast
from dualcast._engine.interpreter import interpreting
from dualcast._python import kernel
from dualcast._python.values import reads

# Every cache is made small, so that a few rounds fill it.
kernel._MOST_FUNCTIONS = kernel._MOST_VARIANTS = broadcast._MOST_WARNED = reads._MOST_TYPES = 4
broadcast.LARGE = 1
warnings.simplefilter("ignore")
warnings.warn = lambda *args, **kwargs: None  # Python remembers each text
x, alive = np.linspace(0.1, 1, 4), weakref.WeakSet()
shared = dc.jit(lambda f, x: f(x))


def once(k):
    names = {"math": math, "log": []}
    exec(f'''
class Gain{k}:
    rate{k} = 0.5
gain = Gain{k}()
def pure(x): return math.sin(x) * gain.rate{k} if x > 0.5 else {k}
def impure(x): return log.append({k}) or x * gain.rate{k}
def whole(x): return (x * gain.rate{k}).sum() + {k}
''', names)
    alive.add(names[f"Gain{k}"])
    for f in (names["pure"], names["impure"], lambda x: x * k):
        dc.grad(lambda x: dc.broadcast(f, x).sum())(x)
    shared(dc.grad(dc.adapt(names["whole"])), x)
"""

SMALL_CACHES = """
import functools

real = functools.lru_cache


def small(maxsize=128, typed=False):
    return real(8)(maxsize) if callable(maxsize) else real(maxsize and 8, typed)


functools.lru_cache = small
"""

MEASURE = """
interpreting.set(True)
counts = []
for start in (0, 100, 200):
    for k in range(start, start + 100):
        once(k)
    gc.collect(), gc.collect()
    counts.append(len(gc.get_objects()))
print(len(alive), counts[2] - counts[1])
"""


def test_new_functions_and_classes_do_not_pile_up():
    classes, growth = map(int, run_capped(SCRIPT + MEASURE, before=SMALL_CACHES).split())
    assert classes < 90  # a jitted function keeps 64 traces
    assert growth < 100
