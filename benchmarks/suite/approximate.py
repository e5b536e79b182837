"""Loopy belief propagation, mean field and Gibbs sampling on a factor graph, on one thread."""

import itertools

import numpy as np

from bayescore.graphical import FactorGraph

from .sizes import size

SIDE = size(40, 6)
OPTIONS = {"loopy": {}, "mean_field": {}, "gibbs": {"random_state": 0, "n_jobs": 1}}


def lattice(n_rows, n_columns, n_states=3):
    """Random tables on the sites and edges of a grid."""
    generator = np.random.default_rng(0)
    sites = np.arange(n_rows * n_columns).reshape(n_rows, n_columns)
    graph = FactorGraph(dict.fromkeys(range(sites.size), n_states))
    for site in range(sites.size):
        graph.add_factor([site], log_table=generator.normal(size=n_states))
    for line in sites.tolist() + sites.T.tolist():
        for edge in itertools.pairwise(line):
            graph.add_factor(edge, log_table=0.6 * generator.normal(size=(n_states, n_states)))
    return graph


class Approximate:
    params, param_names = list(OPTIONS), ["method"]

    def setup(self, method):
        self.wide, self.narrow = lattice(SIDE, SIDE), lattice(*size((6, 30), (3, 5)))

    def time_marginals(self, method):
        self.wide.marginals(method=method, **OPTIONS[method])

    peakmem_marginals = time_marginals

    def track_mean_error(self, method):
        exact = self.narrow.marginals(method="exact")
        found = self.narrow.marginals(method=method, **OPTIONS[method])
        return float(np.mean([np.abs(found[v] - exact[v]) for v in exact]))


class MaxProduct:
    def setup(self):
        self.graph = lattice(SIDE, SIDE)

    def time_most_probable(self):
        self.graph.most_probable(method="loopy")

    peakmem_most_probable = time_most_probable
