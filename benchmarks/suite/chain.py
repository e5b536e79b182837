"""Passes over a hidden Markov chain, on one thread."""

import numpy as np

from bayescore.inference import chain

from .sizes import size

N_ROWS = size(200_000, 10_000)


def generate(n_states, left_to_right=False):
    """Start, sticky transitions and log likelihoods."""
    generator = np.random.default_rng(0)
    matrix = 0.9 * np.eye(n_states) + 0.1 * generator.dirichlet(np.ones(n_states), n_states)
    if left_to_right:
        matrix = np.triu(np.tril(matrix, 1))
    table = -0.5 * generator.chisquare(4, (N_ROWS, n_states))
    return np.full(n_states, 1 / n_states), matrix / matrix.sum(axis=1, keepdims=True), table


class Passes:
    params = size([4, 16, 64], [4]), ["20 sequences", "10,000 sequences", "left to right"]
    param_names = ["states", "kind"]

    def setup(self, n_states, kind):
        self.model = generate(n_states, kind == "left to right")
        count = 10_000 if kind == "10,000 sequences" else 20
        self.options = {"lengths": np.full(count, N_ROWS // count), "n_jobs": 1}

    def time_forward_backward(self, *params):
        chain.forward_backward(*self.model, **self.options)

    def time_viterbi(self, *params):
        chain.viterbi(*self.model, **self.options)

    def time_sample_paths(self, *params):
        chain.sample_paths(*self.model, random_state=0, **self.options)

    peakmem_forward_backward = time_forward_backward
    peakmem_viterbi = time_viterbi
    peakmem_sample_paths = time_sample_paths
