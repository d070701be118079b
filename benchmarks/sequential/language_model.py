"""The small recurrent model that is decoded: an embedding, a GRU cell and a linear layer."""

import numpy as np

from ..operations import sigmoid_of

START, END = 0, 1


def next_logits(xp, weights, h, token):
    """The new state and the logits, for one token or a batch."""
    embedding, w_input, w_hidden, w_output, bias = weights
    sigmoid = sigmoid_of(xp)
    x_r, x_z, x_n = xp.split(embedding[token] @ w_input, 3, -1)
    h_r, h_z, h_n = xp.split(h @ w_hidden, 3, -1)
    new = xp.tanh(x_n + sigmoid(x_r + h_r) * h_n)
    h = new + sigmoid(x_z + h_z) * (h - new)
    return h, h @ w_output + bias


def random_weights(rng, vocabulary, hidden):
    """``END`` is never the likeliest token, so a decoder takes all of its steps."""
    gates = rng.standard_normal((2, hidden, 3 * hidden)) / np.sqrt(hidden)
    output = 4 * rng.standard_normal((hidden, vocabulary)) / np.sqrt(hidden)
    bias = np.where(np.arange(vocabulary) == END, -30, 0)
    weights = rng.standard_normal((vocabulary, hidden)), *gates, output, bias
    return [w.astype(np.float32) for w in weights]
