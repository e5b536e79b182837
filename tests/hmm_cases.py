"""A small HMM of each kind, with its log densities written out from SciPy's distributions."""

import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp, xlogy
from sklearn.exceptions import ConvergenceWarning

from bayescore import hmm

KINDS = "diag", "full", "tied", "spherical"
NAMES = [f"{name} {kind}" for name in ("Gaussian", "mixture", "regression") for kind in KINDS]
NAMES += [
    "autoregression",
    "categorical",
    "multinomial",
    "Bernoulli",
    "Poisson",
    "Poisson regression",
]
each_case = pytest.mark.parametrize("name", NAMES)


def fit_steps(model, n_iter, *arguments, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Raise max_iter", ConvergenceWarning)
        return model.set_params(max_iter=n_iter, tol=0).fit(*arguments, **options)


def covariances(kind, batch, generator, size=3):
    roots = generator.normal(size=(*batch, size, 2 * size))
    full = roots @ roots.mT / (2 * size)
    variances = np.diagonal(full, axis1=-2, axis2=-1).copy()
    tied = full[..., 0, :, :]
    return {"full": full, "tied": tied, "diag": variances, "spherical": variances[..., 0]}[kind]


def matrices(kind, covars, batch, size):
    if kind == "tied":
        return np.broadcast_to(covars[..., None, :, :], (*batch, size, size))
    if kind == "full":
        return covars
    return np.eye(size) * (covars[..., None] if kind == "diag" else covars[..., None, None])


def normal(residuals, matrix):
    """The marginal density of each row's seen cells."""
    logs, seen = np.zeros(len(residuals)), ~np.isnan(residuals)
    for cells in np.unique(seen[seen.any(axis=1)], axis=0):
        rows = (seen == cells).all(axis=1)
        law = stats.multivariate_normal(cov=matrix[np.ix_(cells, cells)])
        logs[rows] = law.logpdf(residuals[rows][:, cells])
    return logs


@dataclass
class Case:
    name: str
    kind: type
    options: dict
    parameters: dict
    n_covariates: int = 0

    def model(self, **options):
        return self.kind.from_parameters(**self.parameters, **self.options, **options)

    def fitted(self, model):
        return {name: getattr(model, f"{name}_") for name in self.parameters}

    def data(self, n_rows, gaps=0.0, seed=0):
        generator = np.random.default_rng(seed)
        covariates = 2 + generator.normal(size=(n_rows, 2)) if self.n_covariates else None
        X, _ = self.model().sample(n_rows, covariates=covariates, random_state=generator)
        if gaps:
            X = np.where(generator.random(X.shape) < gaps, np.nan, X)
            X[n_rows // 2] = np.nan
        return X, covariates

    def table(self, X, covariates=None, parameters=None):
        """log p(row | state), for one sequence."""
        p = parameters or self.parameters
        return np.column_stack(
            [self._column(X, covariates, p, k) for k in range(len(p["transmat"]))]
        )

    def _column(self, X, z, p, k):
        kind, size, seen = self.options.get("covariance_type"), X.shape[1], ~np.isnan(X)
        if self.name == "autoregression":
            past = np.vstack([np.full((2, size), np.nan), X])
            z = np.hstack([past[1:-1], past[:-2], z])
        level = p["intercept"][k] + z @ p["coef"][k].T if "coef" in p else None
        if "weights" in p:
            parts = zip(
                p["means"][k], matrices(kind, p["covars"], p["weights"].shape, size)[k], strict=True
            )
            logs = [normal(X - mean, matrix) for mean, matrix in parts]
            return logsumexp(logs, b=p["weights"][k][:, None], axis=0)
        if kind:
            matrix = matrices(kind, p["covars"], p["startprob"].shape, size)[k]
            return normal(X - (p["means"][k] if level is None else level), matrix)
        if self.name == "multinomial":
            chances, n = p["emissionprob"][k], self.options["n_trials"]
            counts = np.c_[
                np.nan_to_num(X), np.where(seen.all(axis=1), 0, n - np.nansum(X, axis=1))
            ]
            lumped = np.c_[np.broadcast_to(chances, X.shape), ~seen @ chances]
            return gammaln(n + 1) + (xlogy(counts, lumped) - gammaln(counts + 1)).sum(axis=1)
        if self.name == "categorical":
            logs = np.log(p["emissionprob"][k][np.nan_to_num(X).astype(int)])
        elif self.name == "Bernoulli":
            logs = stats.bernoulli.logpmf(X, p["emissionprob"][k])
        else:
            logs = stats.poisson.logpmf(X, p["lambdas"][k] if level is None else np.exp(level))
        return np.where(seen, logs, 0).sum(axis=1)


def make_case(name, n=2):
    generator = np.random.default_rng(1)
    chain = {
        "startprob": generator.dirichlet(np.full(n, 5)),
        "transmat": 0.7 * np.eye(n) + 0.3 * generator.dirichlet(np.full(n, 5), n),
    }
    family, _, kind = ("regression full" if name == "autoregression" else name).partition(" ")
    options = {"covariance_type": kind} if kind in KINDS else {}
    if family == "Gaussian":
        own = {
            "means": generator.normal(0, 2, (n, 3)),
            "covars": covariances(kind, (n,), generator),
        }
        return Case(name, hmm.GaussianHMM, options, chain | own)
    if family == "mixture":
        own = {
            "weights": generator.dirichlet([9, 9], n),
            "means": generator.normal(0, 3, (n, 2, 3)),
            "covars": covariances(kind, (n, 2), generator),
        }
        return Case(name, hmm.GMMHMM, options, chain | own)
    if "regression" in name:
        own = {
            "coef": generator.normal(0, 0.3, (n, 3, 2)),
            "intercept": generator.normal(2, 1, (n, 3)),
        }
        if family == "Poisson":
            return Case(name, hmm.PoissonRegressionHMM, {}, chain | own, 2)
        if name == "autoregression":
            own["coef"] = np.dstack([generator.normal(0, 0.15, (n, 3, 6)), own["coef"]])
            options["n_lags"] = 2
        own["covars"] = covariances(kind, (n,), generator) / 4
        return Case(name, hmm.GaussianRegressionHMM, options, chain | own, 2)
    if family == "Poisson":
        return Case(name, hmm.PoissonHMM, {}, chain | {"lambdas": generator.uniform(1, 12, (n, 3))})
    chances = 0.5 * np.eye(n, 4) + 0.5 * generator.dirichlet(np.full(4, 9), n)
    chain["emissionprob"] = chances / chances.sum(axis=1, keepdims=True)
    kinds = {"categorical": hmm.CategoricalHMM, "Bernoulli": hmm.BernoulliHMM}
    options = {"n_trials": 6} if name == "multinomial" else {}
    return Case(name, kinds.get(name, hmm.MultinomialHMM), options, chain)
