"""Hidden Markov models through the public API, on one thread."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayescore.hmm import CategoricalHMM, GaussianHMM
from bayescore.mcmc import SamplingWarning

from .sizes import size

N_ROWS = size(200_000, 10_000)
LENGTHS = np.full(20, N_ROWS // 20)
CLASSES = {"Gaussian": GaussianHMM, "categorical": CategoricalHMM}


def generate(kind, n_states, n_rows=N_ROWS):
    """Sticky transitions with four columns or symbols: the parameters, and rows from them."""
    generator = np.random.default_rng(0)
    parameters = {
        "startprob": np.full(n_states, 1 / n_states),
        "transmat": 0.9 * np.eye(n_states) + 0.1 * generator.dirichlet(np.ones(n_states), n_states),
    }
    if kind == "Gaussian":
        parameters["means"] = generator.normal(0, 2, (n_states, 4))
        parameters["covars"] = generator.uniform(0.5, 1.5, (n_states, 4))
    else:
        parameters["emissionprob"] = generator.dirichlet(np.ones(4), n_states)
    return parameters, CLASSES[kind].from_parameters(**parameters).sample(n_rows, random_state=0)[0]


def baum_welch(kind, parameters, X, lengths, n_iter, n_jobs=1):
    """Exactly ``n_iter`` iterations from the given parameters."""
    starts = {f"{name}_init": values for name, values in parameters.items()}
    model = CLASSES[kind](len(parameters["startprob"]), max_iter=n_iter, tol=0, **starts)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.set_params(n_jobs=n_jobs).fit(X, lengths=lengths)


class States:
    params = list(CLASSES), size([4, 16, 64], [4]), [20, 10_000]
    param_names = ["emissions", "states", "sequences"]

    def setup(self, kind, n_states, count):
        self.parameters, self.X = generate(kind, n_states)
        self.model = CLASSES[kind].from_parameters(**self.parameters, n_jobs=1)
        self.lengths = np.full(count, N_ROWS // count)

    def time_five_iterations(self, kind, *params):
        baum_welch(kind, self.parameters, self.X, self.lengths, 5)

    def time_viterbi(self, *params):
        self.model.decode(self.X, lengths=self.lengths)

    peakmem_five_iterations = time_five_iterations
    peakmem_viterbi = time_viterbi


class Gibbs:
    params = list(CLASSES), size([200, N_ROWS], [200])
    param_names = ["emissions", "rows"]

    def setup(self, kind, n_rows):
        parameters, self.X = generate(kind, 4, n_rows)
        self.model = CLASSES[kind].from_parameters(**parameters, n_jobs=1, random_state=0)

    def time_hundred_sweeps(self, *params):
        with warnings.catch_warnings(action="ignore", category=SamplingWarning):
            self.model.sample_posterior(self.X, n_draws=99, n_warmup=0, n_chains=1)

    peakmem_hundred_sweeps = time_hundred_sweeps


def long_sequence():
    """10⁸ symbols of one byte."""
    parameters, X = generate("categorical", 4, size(10**6, 1000))
    return parameters, np.tile(X.astype(np.uint8), (100, 1))


class LongSequence:
    def setup(self):
        self.parameters, self.X = long_sequence()

    def time_iteration(self):
        baum_welch("categorical", self.parameters, self.X, None, 1)

    peakmem_iteration = time_iteration


class DefaultFit:
    def setup(self):
        self.parameters, self.X = generate("Gaussian", 16, size(50_000, 500))

    def time_fit(self):
        return GaussianHMM(16, random_state=0, n_jobs=1).fit(self.X)

    def track_log_likelihood_over_the_truth(self):
        truth = GaussianHMM.from_parameters(**self.parameters)
        return self.time_fit().score(self.X) - truth.score(self.X)


class Simulation:
    def setup(self):
        self.model = GaussianHMM.from_parameters(**generate("Gaussian", 16, 1)[0])

    def time_sample(self):
        self.model.sample(5 * N_ROWS, random_state=0)

    peakmem_sample = time_sample
