import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp

from bayescore import hmm
from hmm_cases import KINDS, make_case

VARIATIONAL = {"inference": "variational", "tol": 1e-10, "max_iter": 5000, "random_state": 0}
WISHART = {"covars_prior": 1.5, "dof_prior": 6.0}


def polya(counts, concentration):
    """The log probability of one sequence with these counts, under a symmetric Dirichlet."""
    total = concentration * len(counts)
    parts = gammaln(np.add(counts, concentration)) - gammaln(concentration)
    return parts.sum() + gammaln(total) - gammaln(total + np.sum(counts))


def linear_evidence(kind, gaps, design):
    """Given the covariance, the rows are matrix normal. This integrates the covariance out."""
    (n, size), rows = gaps.shape, np.eye(len(gaps)) + design @ design.T / 2
    if n == 0:
        return 0.0
    if kind in ("full", "tied"):
        # The matrix t density, as each column's t given the columns before it.
        total = 0.0
        for d in range(size):
            dof, shape = 6 - size + d + 1, 1.5 * rows + gaps[:, :d] @ gaps[:, :d].T
            total += stats.multivariate_t(shape=shape / dof, df=dof).logpdf(gaps[:, d])
        return total
    if kind == "spherical":
        shape = np.kron(rows, np.eye(size)) * 1.5 / 6
        return stats.multivariate_t(shape=shape, df=6).logpdf(gaps.ravel())
    return stats.multivariate_t(shape=rows * 1.5 / 6, df=6).logpdf(gaps.T).sum()


def conjugate(name):
    """A model's prior options, and the exact log evidence of the rows of one state."""
    family, _, kind = name.partition(" ")
    if family == "Gaussian":
        options = {"means_prior": 0.5, "means_weight": 2.0, **WISHART}
        return options, lambda X: linear_evidence(kind, X - 0.5, np.ones((len(X), 1)))
    if family == "Poisson":

        def negative_binomial(X):
            shape = 3 + X.sum(axis=0)
            parts = gammaln(shape) - shape * np.log(2 + len(X)) + 3 * np.log(2) - gammaln(3)
            return parts.sum() - gammaln(X + 1).sum()

        return {"lambdas_prior": 3.0, "lambdas_weight": 2.0}, negative_binomial
    return {"emissionprob_prior": 0.7}, {
        "categorical": lambda X: polya(np.bincount(X[:, 0], minlength=4), 0.7),
        "multinomial": lambda X: polya(X.sum(0), 0.7) + len(X) * gammaln(7) - gammaln(X + 1).sum(),
        "Bernoulli": lambda X: np.sum(
            betaln(0.7 + X.sum(0), 0.7 + (1 - X).sum(0)) - betaln(0.7, 0.7)
        ),
    }[family]


CONJUGATE = [
    *(f"Gaussian {kind}" for kind in KINDS),
    "Poisson",
    "categorical",
    "multinomial",
    "Bernoulli",
]


@pytest.mark.parametrize("name", CONJUGATE)
def test_the_bound_is_exact_for_one_state(name):
    case, (options, exact) = make_case(name, 1), conjugate(name)
    X, _ = case.data(30)
    model = case.model(warm_start=True, **VARIATIONAL, **options).fit(X)
    assert model.evidence_kind_ == "lower bound"
    assert_allclose(model.log_evidence_, exact(X), rtol=1e-11)


@pytest.mark.parametrize("name", [name for name in CONJUGATE if "tied" not in name])
def test_the_bound_is_under_the_enumerated_evidence_and_exact_on_a_known_path(name):
    case, (options, exact) = make_case(name), conjugate(name)
    X, _ = case.data(7)
    paths, logs = np.array(list(itertools.product([0, 1], repeat=7))), []
    for path in paths:
        counts = np.bincount(2 * path[:-1] + path[1:], minlength=4).reshape(2, 2)
        logs.append(np.log(0.5) + sum(polya(counts[k], 1) + exact(X[path == k]) for k in (0, 1)))
    model = case.model(warm_start=True, **VARIATIONAL, **options)
    assert logsumexp(logs) - 5 < model.fit(X).log_evidence_ < logsumexp(logs)
    assert_allclose(model.fit(X, paths[37]).log_evidence_, logs[37], rtol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mixture_of_one_term_has_the_gaussian_bound(kind):
    X, _ = make_case(f"Gaussian {kind}").data(60, gaps=0.1)
    models = (
        model(1, covariance_type=kind, **VARIATIONAL) for model in (hmm.GMMHMM, hmm.GaussianHMM)
    )
    assert_allclose(*(model.fit(X).log_evidence_ for model in models), rtol=1e-11)


def test_the_bound_is_exact_for_gaps_under_a_diagonal_covariance():
    X, _ = make_case("Gaussian diag").data(30, gaps=0.2)
    options, exact = conjugate("Gaussian diag")
    model = hmm.GaussianHMM(1, **VARIATIONAL, **options).fit(X)
    assert_allclose(model.log_evidence_, sum(exact(x[~np.isnan(x), None]) for x in X.T), rtol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
def test_the_regression_bound_and_error_bars_are_exact_for_one_state(kind):
    case = make_case(f"regression {kind}", 1)
    X, z = case.data(25)
    options = {"coef_prior": 0.0, "intercept_prior": 1.0, "coef_weight": 2.0, **WISHART}
    model = case.model(**VARIATIONAL, **options).fit(X, covariates=z)
    design = np.c_[np.ones(25), stats.zscore(z)]
    assert_allclose(model.log_evidence_, linear_evidence(kind, X - 1, design), rtol=1e-11)
    if kind == "diag":
        raw = np.c_[np.ones(25), z]
        to_design = np.linalg.lstsq(design, raw)[0]
        spreads = np.diag(np.linalg.inv(raw.T @ raw + 2 * to_design.T @ to_design))
        expected = np.sqrt(np.outer(model.covars_[0] * 31 / 29, spreads))
        found = np.c_[model.posterior_std_["intercept"][0], model.posterior_std_["coef"][0]]
        assert_allclose(found, expected, rtol=1e-9)


def test_the_poisson_regression_bound_is_just_under_quadrature():
    generator = np.random.default_rng(0)
    z = stats.zscore(generator.normal(size=40))
    X = generator.poisson(np.exp(1 + 0.5 * z))
    options = {"intercept_prior": 0.0, "coef_weight": 0.5}
    model = hmm.PoissonRegressionHMM(**VARIATIONAL, **options).fit(X, covariates=z)
    a, b = np.meshgrid(np.arange(0, 2, 0.01), np.arange(-0.5, 1.5, 0.01))
    logs = stats.poisson.logpmf(X, np.exp(a[..., None] + b[..., None] * z)).sum(axis=-1)
    logs += stats.norm(0, 2**0.5).logpdf([a, b]).sum(axis=0)
    assert 0 < logsumexp(logs) + np.log(1e-4) - model.log_evidence_ < 0.01
    spread = np.sqrt(np.cov(b.ravel(), aweights=np.exp(logs - logs.max()).ravel(), ddof=0))
    assert_allclose(model.posterior_std_["coef"], spread, rtol=0.01)


def test_error_bars_are_those_of_the_conjugate_posteriors():
    X, y = np.array([3, 5, 4, 20, 22, 2]), [0, 0, 0, 1, 1, 0]
    options, _ = conjugate("Poisson")
    stds = hmm.PoissonHMM(2, **VARIATIONAL, **options).fit(X, y).posterior_std_
    assert_allclose(stds["lambdas"][:, 0], stats.gamma([17, 45], scale=[1 / 6, 1 / 4]).std())
    assert_allclose(stds["transmat"][:, 0], stats.beta([3, 2], [2, 2]).std())
    model = hmm.GaussianHMM(**VARIATIONAL, **conjugate("Gaussian diag")[0]).fit(X)
    scale = 1.5 + X.var() * 6 + 2 * 6 / 8 * (X.mean() - 0.5) ** 2
    assert_allclose(model.posterior_std_["means"], stats.t(12, scale=(scale / 12 / 8) ** 0.5).std())


@pytest.mark.parametrize("name", ["Gaussian full", "Poisson", "multinomial"])
@pytest.mark.parametrize("inference", ["ml", "variational"])
def test_the_evidence_chooses_the_number_of_states(name, inference):
    case = make_case(name, 3)
    X, _ = case.data(1500)
    options = {"inference": inference, "tol": 0.02, "random_state": 0, **case.options}
    models = [case.kind(n, **options).fit(X) for n in range(1, 6)]
    assert np.argmax([model.log_evidence_ for model in models]) == 2
    assert len({model.data_fingerprint_ for model in models}) == 1
