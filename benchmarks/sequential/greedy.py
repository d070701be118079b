"""Greedy decoding into a padded array of tokens, until it is full or the model ends the text."""

import numpy as np

from ..loop_workload import loop_workload, with_jax
from .language_model import END, START, next_logits, random_weights


def plain(padding, h, *weights):
    t, token, tokens = 0, START, padding.copy()
    while t < len(tokens) and token != END:
        h, logits = next_logits(np, weights, h, token)
        token = np.argmax(logits)
        tokens[t] = token
        t += 1
    return tokens


def _unfinished(state):
    t, token, _, tokens = state
    return (t < len(tokens)) & (token != END)


def ours(dc, padding, h, *weights):
    def step(state):
        t, token, h, tokens = state
        h, logits = next_logits(np, weights, h, token)
        token, tokens = np.argmax(logits), tokens.copy()
        tokens[t] = token
        return t + 1, token, h, tokens

    return dc.while_loop(_unfinished, step, (0, START, h, padding))[-1]


def by_while(xp, lax, padding, h, *weights):
    def step(state):
        t, token, h, tokens = state
        h, logits = next_logits(xp, weights, h, token)
        token = xp.argmax(logits)
        return t + 1, token, h, tokens.at[t].set(token)

    return lax.while_loop(_unfinished, step, (0, START, h, padding))[-1]


def by_scan(xp, lax, padding, h, *weights):
    def step(state, _):
        h, logits = next_logits(xp, weights, *state)
        token = xp.where(state[1] == END, END, xp.argmax(logits))
        return (h, token), token

    return lax.scan(step, (h, START), length=len(padding))[1]


def inputs(rng, steps, vocabulary, hidden):
    h = rng.uniform(-1, 1, hidden).astype(np.float32)
    return [], [np.full(steps, END), h, *random_weights(rng, vocabulary, hidden)]


_PEER = with_jax(by_while, by_scan)
WORKLOAD = loop_workload("greedy", 1, (200, 256, 64), inputs, plain, ours, _PEER, mode="value")
