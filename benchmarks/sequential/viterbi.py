"""The likeliest path of a hidden Markov model, from logarithms of its probabilities."""

from functools import partial

import numpy as np

from ..loop_workload import loop_workload, with_jax


def plain(start, transitions, emissions):
    score, pointers = start + emissions[0], []
    for emission in emissions[1:]:
        candidates = score[:, None] + transitions
        pointers.append(np.argmax(candidates, 0))
        score = np.max(candidates, 0) + emission
    path = [np.argmax(score)]
    for pointer in reversed(pointers):
        path.append(pointer[path[-1]])
    return np.array(path[::-1])


def by_scans(xp, control, start, transitions, emissions):
    """``control`` is dualcast or ``jax.lax``, which spell this alike."""

    def forward(score, emission):
        candidates = score[:, None] + transitions
        return xp.max(candidates, 0) + emission, xp.argmax(candidates, 0)

    def backward(state, pointer):
        return pointer[state], state

    score, pointers = control.scan(forward, start + emissions[0], emissions[1:])
    first, rest = control.scan(backward, xp.argmax(score), pointers, reverse=True)
    return xp.concatenate([first[None], rest])


def inputs(rng, steps, states):
    start, transitions = rng.dirichlet(np.ones(states)), rng.dirichlet(np.ones(states), states)
    return [], [np.log(start), np.log(transitions), -rng.exponential(2, (steps, states))]


WORKLOAD = loop_workload(
    "viterbi", 1, (1000, 16), inputs, plain, partial(by_scans, np), with_jax(by_scans), mode="value"
)
