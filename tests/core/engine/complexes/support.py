"""Complex samples, and the gradient's convention by finite differences."""

import numpy as np

import dualcast.numpy as dnp

both_precisions = ["complex64", "complex128"]


def sample(*shape, seed=0, dtype=complex):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)


def grid(values, dtype):
    """Every complex number whose parts are among these values and their negatives."""
    axis = np.array([*values, *[-float(v) for v in values]], np.finfo(dtype).dtype)
    z = np.empty((len(axis), len(axis)), dtype)
    z.real, z.imag = axis[:, None], axis
    return z.ravel()


def numeric_gradient(f, z, step=1e-6):
    """L_x + i L_y of a plain function; just L_x for a real argument."""
    z = np.asarray(z)
    units = np.eye(z.size).reshape(z.size, *z.shape) * step

    def along(direction):
        slopes = [f(z + direction * u) - f(z - direction * u) for u in units]
        return np.reshape(slopes, z.shape) / (2 * step)

    return along(1) + 1j * along(1j) if np.iscomplexobj(z) else along(1)


def loss(y):
    """A real number that depends on both parts of every element, and on their order."""
    weights = np.cos(dnp.arange(1.0, np.size(y) + 1)).reshape(np.shape(y))
    return np.sum(np.real(y) * weights + np.imag(y) * (weights + 0.5) ** 2)
