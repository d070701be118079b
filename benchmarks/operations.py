"""Operations that the peers spell differently, each in the library's own best form.

``xp`` is ``jax.numpy``, ``torch``, tinygrad's ``Tensor``, or NumPy, which is the tests' oracle.
"""

import numpy as np

EPSILON = 1e-5


def is_jax(xp):
    return xp.__name__ == "jax.numpy"


def is_torch(xp):
    return xp.__name__ == "torch"


def sigmoid_of(xp):
    """The library's own fused logistic function."""
    if xp is np:
        return lambda x: 1 / (1 + np.exp(-x))
    if not is_jax(xp):
        return xp.sigmoid
    import jax

    return jax.nn.sigmoid


def relu(xp, x):
    if not is_jax(xp):
        return np.maximum(x, 0) if xp is np else x.relu()
    import jax

    return jax.nn.relu(x)


def softmax(xp, x):
    """Of a vector."""
    if not is_jax(xp):
        powers = xp.exp(x - x.max())
        return powers / powers.sum()
    import jax

    return jax.nn.softmax(x)


def split(xp, x, parts):
    return xp.split(x, parts, -1) if xp is np or is_jax(xp) else x.chunk(parts, -1)


def standardised(xp, x):
    """Mean 0 and variance 1 along the last axis."""
    if is_torch(xp):
        return xp.nn.functional.layer_norm(x, x.shape[-1:], eps=EPSILON)
    if xp.__name__ == "Tensor":
        return x.layernorm(eps=EPSILON)
    centred = x - x.mean(-1, keepdims=True)
    return centred * ((centred * centred).mean(-1, keepdims=True) + EPSILON) ** -0.5


def outputs_of(xp, step, state, xs):
    """The stacked outputs of ``step(state, x) -> (state, y)`` over the first axis."""
    if is_jax(xp):
        import jax

        return jax.lax.scan(step, state, xs)[1]
    ys = []
    for x in xs.unbind() if is_torch(xp) else [xs[t] for t in range(xs.shape[0])]:
        state, y = step(state, x)
        ys.append(y)
    return xp.stack(*ys) if xp.__name__ == "Tensor" else xp.stack(ys)


def _windows(x, size, stride, padding, fill):
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, size, (2, 3))[:, :, ::stride, ::stride]


def convolve(xp, x, weight, bias=None, stride=1, padding=0):
    if is_torch(xp):
        return xp.nn.functional.conv2d(x, weight, bias, stride, padding)
    if xp.__name__ == "Tensor":
        return x.conv2d(weight, bias, stride=stride, padding=padding)
    if xp is np:
        windows = _windows(x, weight.shape[2:], stride, padding, 0)
        y = np.einsum("nchwij,ocij->nohw", windows, weight, optimize=True)
    else:
        import jax

        y = jax.lax.conv_general_dilated(x, weight, (stride, stride), [(padding, padding)] * 2)
    return y if bias is None else y + bias[:, None, None]


def batch_norm(xp, x, gain, bias):
    """On the batch's own statistics. Unlike our layer, it keeps no running ones."""
    if is_torch(xp):
        return xp.nn.functional.batch_norm(x, None, None, gain, bias, True, eps=EPSILON)
    centred = x - x.mean((0, 2, 3)).reshape(-1, 1, 1)
    scale = ((centred * centred).mean((0, 2, 3)) + EPSILON) ** -0.5 * gain
    return centred * scale.reshape(-1, 1, 1) + bias.reshape(-1, 1, 1)


def max_pool(xp, x, size, stride, padding):
    if xp is np:
        return _windows(x, (size, size), stride, padding, -np.inf).max((4, 5))
    if is_torch(xp):
        return xp.nn.functional.max_pool2d(x, size, stride, padding)
    import jax

    pads = [(0, 0), (0, 0), (padding, padding), (padding, padding)]
    window, strides = (1, 1, size, size), (1, 1, stride, stride)
    return jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, strides, pads)


def cross_entropy(xp, logits, labels):
    if is_torch(xp):
        return xp.nn.functional.cross_entropy(logits, labels)
    shifted = logits - logits.max(1, keepdims=True)
    return (xp.log(xp.exp(shifted).sum(1)) - shifted[xp.arange(len(labels)), labels]).mean()


def _updated_slice(array, index, row):
    import jax

    return jax.lax.dynamic_update_slice(array, row[None], (index, 0))


#: JAX's two spellings of ``array[index] = row``, which XLA compiles differently.
JAX_ROW_WRITES = (lambda array, index, row: array.at[index].set(row)), _updated_slice
