"""A tree may be about 200 deep. One that is deeper, or contains itself, is refused."""

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
import dualcast_layers as nn

X = np.array([1.0, 2.0])
WRAPS = {"list": lambda item: [item], "dict": lambda item: {0: item}}


def nested(item, depth, wrap):
    for _ in range(depth):
        item = wrap(item)
    return item


def leaf(tree):
    while isinstance(tree, list | dict | nn.Sequential):
        tree = tree[0]
    return tree


def energy(tree):
    return np.sum(leaf(tree) ** 2) / 2


#: Each gives a tree whose leaf is ``X``.
USES = {
    "reverse": dc.grad(energy),
    "forward": dc.grad(energy, mode="forward"),
    "jit": dc.jit(dc.grad(energy)),
    "vmap": dc.vmap(lambda tree: tree),
    "scan": lambda tree: dc.scan(lambda carry, _: (carry, None), tree, length=2)[0],
    "destructure": lambda tree: dc.destructure(tree)[0],
    "tree_map": lambda tree: dc.tree_map(np.maximum, tree, tree),
    "to_device": lambda tree: dc.to_device(tree, "numpy"),
}


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_limit(use, wrap):
    np.testing.assert_array_equal(leaf(use(nested(X, 195, wrap))), X)
    for depth in (205, 5000):
        with pytest.raises(dc.ArgumentError, match="more than 200 deep"):
            use(nested(X, depth, wrap))


@pytest.mark.parametrize("use", [*USES.values(), nn.Adam], ids=[*USES, "Adam"])
def test_a_tree_that_contains_itself(use):
    tree = [X]
    tree.append(tree)
    with pytest.raises(dc.ArgumentError, match="contains itself"):
        use(tree)


@pytest.mark.parametrize("use", [repr, dc.Module.eval, nn.Adam, lambda m: m.apply(id)])
def test_modules_in_modules(use):
    use(nested(nn.Linear(2, 2), 90, nn.Sequential))
    model = nested(nn.Linear(2, 2), 5000, nn.Sequential)
    with pytest.raises(dc.ArgumentError, match="more than 200 deep"):
        use(model)
    assert model.training


def test_what_a_function_captures_may_be_deeper():
    tree = nested(X.copy(), 3000, WRAPS["list"])
    f = dc.jit(lambda y: y * leaf(tree))
    assert f(1.0)[1] == 2
    leaf(tree)[1] = 5
    assert f(1.0)[1] == 5


def test_an_array_of_too_many_axes():
    with pytest.raises(dc.ArgumentError, match="more than 200 deep"):
        dnp.array(nested(1.0, 5000, WRAPS["list"]))
