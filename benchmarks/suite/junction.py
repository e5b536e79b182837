"""Exact inference in Bayesian networks."""

import os
from pathlib import Path

import numpy as np

from bayescore.graphical import BayesianNetwork
from bayescore.io import read_bif

from .sizes import size

# For stand-ins: variables, states, and how far back a parent may lie.
SHAPES = {"alarm": (37, 3, 5), "andes": (223, 2, 24), "pigs": (441, 3, 12)}


def network(name):
    folder = os.environ.get("BAYESCORE_DATA")
    if folder and (path := Path(folder, "bn", f"{name}.bif.gz")).exists():
        return read_bif(path)
    (n, k, reach), generator = SHAPES[name], np.random.default_rng(0)
    parents = {
        f"x{v}": [f"x{u}" for u in generator.permutation(range(max(v - reach, 0), v))[:2]]
        for v in range(n)
    }
    tables = {v: generator.dirichlet(np.ones(k), (k,) * len(of)) for v, of in parents.items()}
    return BayesianNetwork.from_parameters(parents=parents, tables=tables)


def cases(model, n_cases, n_observed, same=False):
    """States drawn from the network, of the same variables or of others each time."""
    generator, names = np.random.default_rng(0), model.variables
    chosen = [generator.permutation(len(names))[:n_observed] for _ in range(n_cases)]
    return [
        {names[v]: row[v] for v in chosen[0 if same else case]}
        for case, row in enumerate(model.sample(n_cases, random_state=0).tolist())
    ]


class ExactInference:
    params = size(list(SHAPES), ["alarm"])
    param_names = ["network"]

    def setup(self, name):
        self.model = network(name)
        self.cases = cases(self.model, 20, 5)

    def time_marginals(self, name):
        for evidence in self.cases:
            self.model.marginals(evidence, "exact")

    peakmem_marginals = time_marginals

    def time_most_probable(self, name):
        for evidence in self.cases:
            self.model.most_probable(evidence, "exact")

    def time_sample(self, name):
        self.model.sample(size(10_000, 100), self.cases[0], random_state=0)

    def time_reading_and_first_query(self, name):
        network(name).marginals(method="exact")

    peakmem_most_probable = time_most_probable
    peakmem_sample = time_sample
