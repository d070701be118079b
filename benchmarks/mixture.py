"""The log-likelihood of a Gaussian mixture, with a Wishart prior on its precisions.

It is the GMM objective of Šrajer, Kukelova and Fitzgibbon 2018, "A Benchmark of Selected
Algorithmic Differentiation Tools on Some Problems in Computer Vision and Machine Learning"
(ADBench), without the terms that depend on no parameter. A component's precision is QᵀQ, where Q is
lower triangular, and is given by the logarithms of its diagonal and the entries below.
"""

import numpy as np

from .workload import Workload


def ours():
    import dualcast.numpy as dnp
    from dualcast.special import logsumexp

    def log_likelihood(alphas, means, log_diagonals, below, x):
        identity = dnp.eye(x.shape[1], dtype=x.dtype)  # on the device of the arguments
        q = np.tril(below, -1) + np.exp(log_diagonals)[:, None] * identity
        whitened = (x - means[:, None]) @ q.mT
        joint = (alphas + log_diagonals.sum(1))[:, None] - 0.5 * np.sum(whitened**2, axis=2)
        prior = 0.5 * np.sum(q**2)
        return logsumexp(joint, axis=0).sum() - len(x) * logsumexp(alphas) + prior

    return log_likelihood


def peer(xp):
    if xp.__name__ == "torch":
        logsumexp = xp.logsumexp
    elif xp is np:
        logsumexp = np.logaddexp.reduce
    else:
        from jax.scipy.special import logsumexp

    def by_component(q, means, x):
        return xp.square((x - means[:, None]) @ q.mT).sum(2).T

    def by_columns(q, means, x):
        return xp.square(q @ (x.T - means[:, :, None])).sum(1).T

    def in_one_product(q, means, x):
        projected = (x @ q.reshape(-1, x.shape[1]).T).reshape(-1, *means.shape)
        return xp.square(projected - (q * means[:, None]).sum(2)).sum(2)

    def form(squared_distances):
        def loss(alphas, means, log_diagonals, below, x):
            q = xp.tril(below, -1) + xp.exp(log_diagonals)[:, None] * xp.diag(xp.ones_like(x[0]))
            joint = alphas + log_diagonals.sum(1) - 0.5 * squared_distances(q, means, x)
            prior = 0.5 * xp.square(q).sum()
            return logsumexp(joint, 1).sum() - len(x) * logsumexp(alphas, 0) + prior

        return loss

    forms = [form(way) for way in (by_component, by_columns, in_one_product)]
    return forms[0] if xp is np else forms


def inputs(dtype):
    def draw(rng, points, dimension, components):
        shapes = [components, (components, dimension), (components, dimension)]
        shapes.append((components, dimension, dimension))
        parameters = [(0.2 * rng.standard_normal(shape)).astype(dtype) for shape in shapes]
        return parameters, [rng.standard_normal((points, dimension)).astype(dtype)]

    return draw


WORKLOADS = [
    Workload("mixture", 1, (1000, 20, 50), inputs(np.float32), ours, peer),
    Workload("mixture_float64", 1, (1000, 20, 50), inputs(np.float64), ours, peer),
]
