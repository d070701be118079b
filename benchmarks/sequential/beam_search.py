"""Beam search for a fixed number of steps. The result is the best beam's tokens."""

import numpy as np

from ..loop_workload import loop_workload, with_jax
from .language_model import START, next_logits, random_weights


def _extended(xp, weights, scores, h, last):
    """The new states, and the score of each beam followed by each token."""
    h, logits = next_logits(xp, weights, h, last)
    shifted = logits - logits.max(-1, keepdims=True)
    return h, scores[:, None] + (shifted - xp.log(xp.exp(shifted).sum(-1, keepdims=True)))


def _start(h):
    """Only one beam is alive at first, or all would take the same token."""
    scores = np.where(np.arange(len(h)) == 0, 0, -np.inf).astype(h.dtype)
    return scores, h, np.full(len(h), START)


def _step(weights, state, t):
    scores, h, last, tokens = state
    h, totals = _extended(np, weights, scores, h, last)
    best = np.argpartition(totals.ravel(), -len(scores))[-len(scores) :]
    parents, last = np.divmod(best, totals.shape[1])
    tokens = tokens[parents]
    tokens[:, t] = last
    return totals.ravel()[best], h[parents], last, tokens


def plain(padding, h, *weights):
    state = *_start(h), padding
    for t in range(padding.shape[1]):
        state = _step(weights, state, t)
    scores, *_, tokens = state
    return tokens[np.argmax(scores)]


def ours(dc, padding, h, *weights):
    step = lambda state, t: (_step(weights, state, t), None)
    (scores, *_, tokens), _ = dc.scan(step, (*_start(h), padding), np.arange(padding.shape[1]))
    return tokens[np.argmax(scores)]


def _by_top_k(xp, lax, weights, state):
    """The next state, with the best beam first, and each beam's parent."""
    h, totals = _extended(xp, weights, *state)
    scores, best = lax.top_k(totals.ravel(), len(h))
    parents, last = xp.divmod(best, totals.shape[1])
    return (scores, h[parents], last), parents


def by_gathering(xp, lax, padding, h, *weights):
    def step(carry, t):
        state, parents = _by_top_k(xp, lax, weights, carry[0])
        return (state, carry[1][parents].at[:, t].set(state[2])), None

    return lax.scan(step, (_start(h), padding), xp.arange(padding.shape[1]))[0][1][0]


def by_backtracking(xp, lax, padding, h, *weights):
    def forward(state, _):
        state, parents = _by_top_k(xp, lax, weights, state)
        return state, (parents, state[2])

    history = lax.scan(forward, _start(h), length=padding.shape[1])[1]
    return lax.scan(lambda beam, row: (row[0][beam], row[1][beam]), 0, history, reverse=True)[1]


def inputs(rng, steps, beams, vocabulary, hidden):
    h = np.tile(rng.uniform(-1, 1, hidden).astype(np.float32), (beams, 1))
    return [], [np.zeros((beams, steps), int), h, *random_weights(rng, vocabulary, hidden)]


_PEER = with_jax(by_gathering, by_backtracking)
WORKLOAD = loop_workload(
    "beam_search", 1, (50, 8, 512, 64), inputs, plain, ours, _PEER, mode="value"
)
