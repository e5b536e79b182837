"""A sweep preserves the joint distribution of the parameters and the data (Geweke 2004).

Each trial draws parameters from the prior and data from them, so that the parameters are an exact
posterior draw. After a sweep they must still be one. The trials are independent.
"""

import numpy as np
import pytest
from scipy import stats

from bayescore._core.workers import Workers
from bayescore.distributions import _gaussian_mixture
from bayescore.distributions._covariance import Covariances
from bayescore.distributions._discrete import Multinomial
from bayescore.distributions._family import Block
from bayescore.distributions._gaps import Gaps
from bayescore.hmm._gibbs import sweep
from bayescore.inference import _poisson_regression
from hmm_cases import NAMES, make_case, matrices

LENGTHS, N_ROWS = [29, 11], 40
COVARIATES = 2 + np.random.default_rng(0).normal(size=(N_ROWS, 2))
# With about a thousand comparisons in all, chance passes this in under 1% of runs.
LIMIT = 4.5
DOF, WEIGHT, CENTRE, CONCENTRATION = 6.0, 1.5, 0.5, 0.8
SCALE = 2 * np.array([[1, 0.6, 0.3], [0.6, 1, 0.5], [0.3, 0.5, 1]])
GAPS = np.random.default_rng(1).random((N_ROWS, 4)) < 0.45


def covariance_prior(kind, shape, n_draws, generator):
    if kind in ("diag", "spherical"):
        law = stats.invgamma(DOF / 2, scale=SCALE[0, 0] / 2)
        return law.rvs((n_draws, *shape), random_state=generator)
    count = n_draws * int(np.prod(shape[:-2]))
    return stats.invwishart(DOF, SCALE).rvs(count, random_state=generator).reshape(-1, *shape)


def prior(case, fixed, n_draws, generator):
    """The options that state a prior, and draws from it."""
    given, kind, options = case.parameters, case.options.get("covariance_type"), {}
    draws = {name: np.broadcast_to(given[name], (n_draws, *given[name].shape)) for name in given}
    for name in {"startprob", "transmat", "emissionprob", "weights"} & set(given):
        options[f"{name}_prior"] = CONCENTRATION
    for name in [name for name in given if f"{name}_prior" in options]:
        shape = draws[name].shape
        if name == "emissionprob" and case.name == "Bernoulli":
            draws[name] = generator.beta(CONCENTRATION, CONCENTRATION, shape)
        else:
            draws[name] = generator.dirichlet([CONCENTRATION] * shape[-1], shape[:-1])
    if "lambdas" in given:
        options |= {"lambdas_prior": 2.0, "lambdas_weight": WEIGHT}
        draws["lambdas"] = generator.gamma(2.0, 1 / WEIGHT, draws["lambdas"].shape)
    roots = np.eye(3)
    if kind:
        options |= {"dof_prior": DOF, "covars_prior": SCALE if kind in ("full", "tied") else 2.0}
        if "covars" not in fixed:
            draws["covars"] = covariance_prior(kind, given["covars"].shape, n_draws, generator)
        batch = draws.get("weights", draws["startprob"]).shape
        roots = np.linalg.cholesky(matrices(kind, draws["covars"], batch, 3))
    if "means" in given:
        options |= {"means_prior": CENTRE, "means_weight": WEIGHT}
        noise = roots @ generator.normal(size=(*draws["means"].shape, 1))
        draws["means"] = CENTRE + noise[..., 0] / np.sqrt(WEIGHT)
    if "coef" in given:
        options |= {"coef_prior": 0.0, "intercept_prior": CENTRE, "coef_weight": 4 * WEIGHT}
        noise = roots @ generator.normal(size=(n_draws, 2, 3, 3)) / np.sqrt(4 * WEIGHT)
        used = COVARIATES[~GAPS[:, :3].all(axis=1)]
        slopes = noise[..., 1:] / used.std(axis=0) * ("coef" not in fixed)
        draws["coef"], draws["intercept"] = slopes, CENTRE + noise[..., 0] - slopes @ used.mean(0)
    return options, draws | {name: np.array([given[name]] * n_draws) for name in fixed}


def simulate(case, p, generator):
    def pick(chances):
        return (chances.cumsum(axis=-1)[..., :-1] < generator.random((N_ROWS, 1))).sum(axis=-1)

    states, uniforms = np.empty(N_ROWS, int), generator.random(N_ROWS)
    for t in range(N_ROWS):
        chances = p["startprob"] if t in (0, LENGTHS[0]) else p["transmat"][states[t - 1]]
        states[t] = uniforms[t] > chances[0]
    which = (states, pick(p["weights"][states])) if "weights" in p else states
    if "coef" in p:
        level = p["intercept"][which] + np.vecdot(p["coef"][which], COVARIATES[:, None])
    if kind := case.options.get("covariance_type"):
        batch = p.get("weights", p["startprob"]).shape
        roots = np.linalg.cholesky(matrices(kind, p["covars"], batch, 3))[which]
        noise = np.vecdot(roots, generator.normal(size=(N_ROWS, 1, 3)))
        X = noise + (level if "coef" in p else p["means"][which])
    elif case.name == "categorical":
        X = pick(p["emissionprob"][which])[:, None]
    elif case.name == "multinomial":
        X = generator.multinomial(case.options["n_trials"], p["emissionprob"][which])
    elif case.name == "Bernoulli":
        X = generator.binomial(1, p["emissionprob"][which])
    else:
        X = generator.poisson(np.exp(level) if "coef" in p else p["lambdas"][which])
    return np.where(GAPS[:, : X.shape[1]], np.nan, X)


def worst_error(name, fixed=(), n_trials=300):
    """The largest mean change in a sweep, in standard errors.

    It looks at each value's rank under the prior, that rank's spread, and the log likelihood.
    """
    case, generator = make_case(name), np.random.default_rng(0)
    options, draws = prior(case, fixed, n_trials, generator)
    estimator = case.model(**options, fixed=fixed, inference="variational")
    covariates, setting = COVARIATES if case.n_covariates else None, None
    moved, gains = [], []
    for trial in range(n_trials):
        truth = {name: values[trial] for name, values in draws.items()}
        data = estimator._data(simulate(case, truth, generator), None, LENGTHS, covariates)
        setting = setting or estimator._plan(data, warm=True)[0]
        before, model = sweep(estimator._model(truth, setting), data, Workers(), generator)
        gains.append(model.passes(data, Workers()).log_likelihood() - before)
        moved.append(model.parameters())
    changes = [gains]
    for name in [name for name in draws if name not in fixed]:
        pairs = np.reshape([draws[name], [each[name] for each in moved]], (2 * n_trials, -1))
        assert np.mean(pairs[:n_trials] != pairs[n_trials:]) > 0.6
        ranks = stats.rankdata(pairs, axis=0) / len(pairs) - 0.5
        for values in (ranks, ranks**2):
            change = values[n_trials:] - values[:n_trials]
            changes += [*change.T, change.mean(axis=1)]  # a shared error shows best in the mean
    return np.abs(np.mean(changes, axis=1) / stats.sem(changes, axis=1)).max()


# These only combine parts that the other cases test.
SPARED = "autoregression", "mixture full", "mixture spherical", "regression diag", "regression tied"
CASES = [(name, ()) for name in NAMES if name not in SPARED]
CASES += [("Gaussian spherical", ("means",)), ("Gaussian diag", ("covars",))]
CASES += [("regression diag", ("coef",)), ("Poisson regression", ("coef",))]


@pytest.mark.parametrize(("name", "fixed"), CASES)
def test_a_sweep_preserves_the_joint_distribution(name, fixed):
    assert worst_error(name, fixed) < LIMIT


def fill_in_the_means(self, k, residuals, generator):
    self.complete(k, residuals, np.ones(len(residuals)))


def count_the_seen_cells(self, block, components, room, generator):
    return np.eye(room.shape[1])[components].T @ np.nan_to_num(block.values)


def take_the_likeliest(chances, uniforms):
    return chances.argmax(axis=1)


def keep_the_centre(self, generator):
    return self.replaced(_posterior_dof=None)


def always_accept(*arguments, step=_poisson_regression._metropolis_step):
    *rest, current, generator = arguments
    return step(*rest, current + 20, generator)  # any proposal beats so poor a point


@pytest.mark.parametrize(
    ("name", "owner", "attribute", "broken"),
    [
        ("Gaussian tied", Gaps, "draw", fill_in_the_means),
        ("Gaussian diag", Covariances, "drawn", keep_the_centre),
        ("multinomial", Multinomial, "drawn_statistics", count_the_seen_cells),
        ("mixture diag", _gaussian_mixture, "choose", take_the_likeliest),
        ("Poisson regression", _poisson_regression, "_metropolis_step", always_accept),
    ],
)
def test_a_broken_update_is_caught(name, owner, attribute, broken, monkeypatch):
    monkeypatch.setattr(owner, attribute, broken)
    assert worst_error(name) > LIMIT


# An expectation in place of a hidden draw is too slight an error for so few trials. It shows at
# once in the spread of the statistics of one row.


def statistics_of(name, row, n_draws=400):
    case, generator = make_case(name), np.random.default_rng(0)
    family = case.model()._fitted_model().family
    block = Block(np.array([row]), COVARIATES[:1] if case.n_covariates else None)
    arguments = block, np.array([1]), np.empty((1, 2)), generator
    return [family.drawn_statistics(*arguments) for _ in range(n_draws)]


def assert_moments(draws, mean, variance):
    for values, expected in [(draws, mean), ((draws - mean) ** 2, variance)]:
        assert abs(values.mean() - expected) < 4 * stats.sem(values)


@pytest.mark.parametrize("name", ["Gaussian full", "regression full"])
def test_a_gap_is_drawn_from_its_conditional_gaussian(name):
    p, row = make_case(name).parameters, np.array([np.nan, 1.0, np.nan])
    mean = p["means"][1] if "means" in p else p["intercept"][1] + p["coef"][1] @ COVARIATES[0]
    matrix, found = p["covars"][1], statistics_of(name, row)
    if "means" in p:
        residuals = np.array([each.shift[1] for each in found])
    else:  # the factor of one row is that row, or its negative
        residuals = np.array([each.triangle[1, 0, 3:] / each.triangle[1, 0, 0] for each in found])
    slopes = matrix[1] / matrix[1, 1]
    left = matrix - np.outer(slopes, matrix[1])
    for direction in np.array([[1, 0, 0], [0, 0, 1], [1, 0, 1]]):
        centre = direction @ slopes * (row[1] - mean[1])
        assert_moments(residuals @ direction, centre, direction @ left @ direction)


def test_the_rest_of_a_multinomial_row_is_drawn():
    chances = make_case("multinomial").parameters["emissionprob"][1]
    counts = np.array(statistics_of("multinomial", [1, np.nan, np.nan, 0]))[:, 1]
    assert (counts.sum(axis=1) == 6).all()
    assert_moments(counts[:, 1], *stats.binom(5, chances[1] / chances[1:3].sum()).stats())


def test_the_term_of_a_mixture_is_drawn():
    p = make_case("mixture diag").parameters
    means, spreads = p["means"][1, :, 0], np.sqrt(p["covars"][1, :, 0])
    between = means @ spreads[::-1] / spreads.sum()
    terms = p["weights"][1] * stats.norm.pdf(between, means, spreads)
    found = statistics_of("mixture diag", [between, np.nan, np.nan])
    counts = np.array([each[0][1, 0] for each in found])
    assert_moments(counts, *stats.bernoulli(terms[0] / terms.sum()).stats())
