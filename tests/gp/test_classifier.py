"""GPClassifier against quadrature, MCMC, dense algebra, differences and scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize, special, stats
from sklearn import gaussian_process
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayescore
from bayescore.gp import GPClassifier
from bayescore.kernels import RBF, Linear, Matern, Precomputed, Spectrum

LOG_LINKS = {"logit": special.log_expit, "probit": special.log_ndtr}
METHODS = [
    (2, "ep", "logit"),
    (2, "ep", "probit"),
    (2, "laplace", "logit"),
    (2, "laplace", "probit"),
    (3, "laplace", "logit"),
]
every_method = pytest.mark.parametrize(("n_classes", "inference", "likelihood"), METHODS)


def labelled(size, n_classes=2, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.uniform(-2, 2, (size, 2))
    scores = 3 * np.sin(X[:, :1] + 2 * np.arange(n_classes)) + X[:, 1:] * np.arange(n_classes)
    return X, (scores + generator.gumbel(size=scores.shape)).argmax(axis=1)


def fixed(kernel, **options):
    return GPClassifier(kernel, **{"optimize": False, "fit_intercept": False} | options)


@parametrize_with_checks([GPClassifier(optimize=False)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("likelihood", LOG_LINKS)
def test_ep_matches_quadrature(likelihood):
    X, y, kernel = np.array([[0.0], [0.7], [2.0]]), np.array([1, 1, 0]), RBF(1.0, 2.0)
    nodes, weights = special.roots_hermitenorm(50)
    grid = np.stack(np.meshgrid(*[np.arange(50)] * 3)).reshape(3, -1).T
    u = nodes[grid] @ np.linalg.cholesky(kernel(X)).T
    mass = (weights / weights.sum())[grid].prod(axis=1)
    mass *= np.exp(LOG_LINKS[likelihood](u * (2 * y - 1)).sum(axis=1))
    mean = np.average(u, axis=0, weights=mass)
    std = np.average((u - mean) ** 2, axis=0, weights=mass) ** 0.5

    model = fixed(kernel, likelihood=likelihood).fit(X, y)
    assert model.evidence_kind_ == "EP"
    assert model.log_evidence_ == pytest.approx(np.log(mass.sum()), abs=3e-3)
    assert_allclose(model.predict_latent(X), (mean, std), atol=0.015)
    chances = np.average(np.exp(LOG_LINKS[likelihood](u)), axis=0, weights=mass)
    assert_allclose(model.predict_proba(X)[:, 1], chances, atol=0.01)


@pytest.mark.parametrize("likelihood", LOG_LINKS)
def test_ep_matches_long_mcmc_and_laplace_does_not(likelihood):
    """Crank-Nicolson chains give the moments, and a proposal for the evidence's integral."""
    (X, y), kernel, generator = labelled(30), RBF(1.5, 6.0), np.random.default_rng(1)
    root = np.linalg.cholesky(kernel(X) + 1e-9 * np.eye(30)).T

    def fit(white):
        return LOG_LINKS[likelihood](white @ root * (2 * y - 1)).sum(axis=1)

    white, heights, kept = np.zeros((300, 30)), np.full(300, -np.inf), []
    for _ in range(1000):
        trial = np.cos(0.3) * white + np.sin(0.3) * generator.normal(size=white.shape)
        taken = (new := fit(trial)) - heights > -generator.exponential(size=300)
        white, heights = np.where(taken[:, None], trial, white), np.where(taken, new, heights)
        kept.append(white)
    draws = (white := np.concatenate(kept[250::5])) @ root
    proposal = stats.multivariate_t(white.mean(axis=0), np.cov(white.T), 20)
    white = proposal.rvs(40_000, generator)
    logs = fit(white) + stats.norm.logpdf(white).sum(axis=1) - proposal.logpdf(white)
    log_evidence = special.logsumexp(logs) - np.log(len(logs))

    ep, laplace = (
        fixed(kernel, likelihood=likelihood, inference=name).fit(X, y) for name in ("ep", "laplace")
    )
    mean, std = ep.predict_latent(X)
    assert ep.log_evidence_ == pytest.approx(log_evidence, abs=0.1)
    assert np.abs((mean - draws.mean(axis=0)) / std).max() < 0.06
    assert_allclose(std, draws.std(axis=0), rtol=0.06)
    assert np.abs((laplace.predict_latent(X)[0] - draws.mean(axis=0)) / std).max() > 0.2


@pytest.mark.parametrize("likelihood", LOG_LINKS)
@pytest.mark.parametrize("variance", [0.01, 4.0, 1e4])
def test_ep_is_exact_for_one_row_of_fractional_weight(likelihood, variance):
    X, kernel = [[0.0], [1e3]], RBF(1.0, variance)
    model = fixed(kernel, likelihood=likelihood).fit(X, [1, 0], [0.3, 0.3])
    u = np.linspace(-9, 9, 200_001) * variance**0.5
    mass = np.exp(0.3 * LOG_LINKS[likelihood](u)) * stats.norm.pdf(u, 0, variance**0.5)
    assert model.log_evidence_ == pytest.approx(2 * np.log(np.trapezoid(mass, u)), abs=1e-6)
    mean = np.average(u, weights=mass)
    std = np.average((u - mean) ** 2, weights=mass) ** 0.5
    assert_allclose(model.predict_latent(X[:1]), [[mean], [std]], atol=1e-3 * std)


@pytest.mark.parametrize("size", [40, 600])
def test_laplace_matches_scikit_learn(size):
    X, y = labelled(size)
    kernel = 9.0 * gaussian_process.kernels.RBF([1.0, 2.0])
    peer = gaussian_process.GaussianProcessClassifier(kernel, optimizer=None).fit(X, y)
    value, slopes = peer.log_marginal_likelihood(kernel.theta, eval_gradient=True)
    model = fixed(RBF([1.0, 2.0], 9.0), inference="laplace").fit(X, y)
    found = model.evidence_gradient(X, y)
    assert model.log_evidence_ == found.log_evidence == pytest.approx(value, abs=1e-6)
    assert list(found.hyperparameters) == ["kernel__length_scale", "kernel__variance"]
    assert_allclose(np.hstack(list(found.hyperparameters.values())), slopes[[1, 2, 0]], atol=1e-5)
    assert_allclose(model.predict_proba(X + 0.1), peer.predict_proba(X + 0.1), atol=1e-3)


@pytest.mark.parametrize("size", [25, 270])
def test_softmax_matches_a_direct_optimiser_and_dense_algebra(size):
    (X, y), kernel, new = labelled(size, 3), Matern(1.5, 4.0), labelled(7, seed=1)[0]
    weights = 1.0 + np.arange(size) % 3
    model = GPClassifier(kernel, optimize=False).fit(X, y, weights)
    root = np.linalg.cholesky(kernel(X))

    def penalised(white):
        logs = special.log_softmax(model.intercept_ + root @ white.reshape(-1, 3), axis=1)
        slope = root.T @ (weights[:, None] * (np.eye(3)[y] - np.exp(logs)))
        return white @ white / 2 - weights @ logs[np.arange(size), y], white - slope.ravel()

    best = optimize.minimize(penalised, np.zeros(3 * size), jac=True, method="L-BFGS-B", tol=1e-15)
    mode = model.intercept_ + root @ best.x.reshape(-1, 3)
    assert_allclose(model.predict_latent(X)[0], mode, atol=1e-5)

    chances, wide = special.softmax(mode, axis=1), np.kron(root, np.eye(3))
    parts = (w * (np.diag(p) - np.outer(p, p)) for w, p in zip(weights, chances, strict=True))
    hessian = np.eye(3 * size) + wide.T @ linalg.block_diag(*parts) @ wide
    assert model.log_evidence_ == pytest.approx(
        -best.fun - np.linalg.slogdet(hessian)[1] / 2, abs=1e-4
    )
    across = np.kron(np.linalg.solve(root, kernel(X, new)), np.eye(3))
    joint = np.kron(kernel(new), np.eye(3)) - across.T @ (across - np.linalg.solve(hessian, across))
    mean = model.intercept_ + (across.T @ best.x).reshape(-1, 3)
    assert_allclose(
        model.predict_latent(new), (mean, joint.diagonal().reshape(-1, 3) ** 0.5), atol=1e-4
    )
    draws = np.random.default_rng(0).multivariate_normal(mean.ravel(), joint, 40_000)
    expected = special.softmax(draws.reshape(-1, 7, 3), axis=2).mean(axis=0)
    assert_allclose(model.predict_proba(new), expected, atol=0.008)


@every_method
@pytest.mark.parametrize("size", [30, 300])
def test_gradient_matches_differences(size, n_classes, inference, likelihood):
    (X, y), weights = labelled(size, n_classes), 0.5 * (np.arange(size) % 5)

    def fitted(logs):
        *lengths, variance, slope = np.exp(logs)
        kernel = Matern(lengths, variance) + Linear(slope)
        model = GPClassifier(kernel, inference=inference, likelihood=likelihood, optimize=False)
        return model.set_params(tol=1e-10).fit(X, y, weights)

    logs = np.log([1.0, 2.0, 5.0, 0.3])
    expected = [
        (fitted(logs + h).log_evidence_ - fitted(logs - h).log_evidence_) / 2e-3
        for h in 1e-3 * np.eye(4)
    ]
    found = fitted(logs).evidence_gradient(X, y, weights).hyperparameters
    assert_allclose(np.hstack(list(found.values())), expected, atol=2e-4)


@every_method
def test_weights_are_frequencies(n_classes, inference, likelihood):
    (X, y), counts = labelled(40, n_classes), np.arange(40) % 4
    options = {"inference": inference, "likelihood": likelihood, "optimize": False}
    weighted = GPClassifier(**options).fit(X, y, counts)
    repeated = GPClassifier(**options).fit(X.repeat(counts, 0), y.repeat(counts))
    assert weighted.log_evidence_ == pytest.approx(repeated.log_evidence_, abs=1e-7)
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_learning_reaches_a_top_whatever_the_units(n_classes):
    X, y = labelled(50, n_classes)
    raw = X * [1e-4, 1e3] + [0, 1.7e9]
    model, other = (GPClassifier(random_state=0).fit(x, y) for x in (X, raw))
    assert model.log_evidence_ > GPClassifier(optimize=False).fit(X, y).log_evidence_
    assert model.history_[-1] == pytest.approx(model.log_evidence_, abs=1e-6)
    slopes = model.evidence_gradient(X, y).hyperparameters
    assert np.abs(np.hstack(list(slopes.values()))).max() < 0.02
    assert_allclose(other.predict_proba(raw), model.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("inference", ["ep", "laplace"])
def test_restarts_find_fine_stripes(inference):
    x = np.linspace(0, 1, 120)[:, None]
    model = GPClassifier(inference=inference, random_state=0).fit(x, np.sin(50 * x[:, 0]) > 0)
    assert model.score(x + 0.003, np.sin(50 * (x[:, 0] + 0.003)) > 0) > 0.9


@every_method
def test_separable_repeated_rows_and_a_huge_variance(n_classes, inference, likelihood):
    x = np.repeat(np.linspace(-5, 5, 10), 8)[:, None]
    y = np.digitize(x[:, 0], [0, 3][: n_classes - 1])
    for kernel in (None, RBF(2.0, 1e6, fixed="variance")):
        model = GPClassifier(kernel, inference=inference, likelihood=likelihood, n_init=1).fit(x, y)
        mean = model.predict_latent(x)[0]
        assert_array_equal(mean > 0 if n_classes == 2 else mean.argmax(axis=1), y)
        # At such a variance, Laplace's probabilities are all but flat.
        assert model.score(x, y) == 1 or (kernel is not None and n_classes == 3)
        assert np.isfinite(model.predict_log_proba([[-3.0], [3.0], [1e9]])).all()


@every_method
def test_far_from_the_data_the_prior_returns(n_classes, inference, likelihood):
    X, y = labelled(50, n_classes)
    options = {"inference": inference, "likelihood": likelihood, "optimize": False}
    model = GPClassifier(RBF(1.0, 1e-8), **options).fit(X, y)
    shares = (np.bincount(y) + 0.5) / (50 + n_classes / 2)
    assert_allclose(model.predict_proba([[99.0, 0.0]])[0], shares, atol=1e-5)
    assert_allclose(model.predict_latent([[99.0, 0.0]])[1], 1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_threads_files_and_later_changes_to_the_input_leave_the_bits(n_classes, tmp_path):
    X, y = labelled(300, n_classes)
    frame, names = pd.DataFrame(X, columns=["a", "b"]), np.array(["x", "y", "z"])[y]
    one, two = (GPClassifier(optimize=False, n_jobs=n).fit(frame, names) for n in (1, 2))
    expected = one.predict_proba(frame)
    bayescore.save(two, tmp_path / "model")
    for model in (two, bayescore.load(tmp_path / "model"), pickle.loads(pickle.dumps(two))):
        assert_array_equal(model.predict_proba(frame), expected)
        assert_array_equal(model.predict(frame), one.classes_[expected.argmax(axis=1)])
    model = GPClassifier(optimize=False).fit(given := X.copy(), y)
    given[:] = 0
    assert_array_equal(model.predict_proba(X), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inference": "ep"}, "y has 3 classes, and inference='ep'"),
        ({"likelihood": "probit"}, "y has 3 classes, and likelihood='probit'"),
        ({"inference": "mcmc"}, "inference must be one of"),
        ({"kernel": "rbf"}, "kernel must come from"),
        ({"tol": 0}, 'tol, unless "auto", must be'),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        GPClassifier(**options).fit(*labelled(30, 3))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_overflowing_row_is_named(n_classes):
    model = fixed(Linear(1.0)).fit(*labelled(30, n_classes))
    with pytest.raises(ValueError, match="Row 1 of X is so large"):
        model.predict([[0.0, 0.0], [1e200, 0.0]])


def test_strings_and_their_precomputed_matrix_give_one_model():
    generator = np.random.default_rng(0)
    genes = ["".join(generator.choice(list("ACGT"), 20)) for _ in range(60)]
    y, places = ["GA" in gene for gene in genes], np.arange(60)[:, None]
    model = GPClassifier(Spectrum(2), n_init=1).fit(genes, y)
    other = GPClassifier(Precomputed(Spectrum(2, variance=1.0)(genes)), n_init=1).fit(places, y)
    assert model.score(genes, y) > 0.9
    assert model.evidence_gradient(genes, y).log_evidence == model.log_evidence_
    assert_allclose(other.predict_proba(places), model.predict_proba(genes), atol=1e-3)


def test_an_unfinished_search_warns():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert not GPClassifier(max_iter=1, n_init=1).fit(*labelled(40)).converged_


def test_too_many_rows_are_refused_before_allocating():
    with pytest.raises(MemoryError, match="Use SparseGPClassifier"):
        GPClassifier().fit(np.zeros((10**6, 1)), np.arange(10**6) % 2)


@pytest.mark.parametrize(("name", "error"), [("synth", 0.093), ("pima", 0.196)])
def test_ripleys_sets_are_classified_near_tippings_errors(name, error, reference_data):
    train, test = (pd.read_csv(reference_data / f"{name}_{part}.csv") for part in ("train", "test"))
    model = GPClassifier(n_init=1).fit(train.iloc[:, :-1], train.iloc[:, -1])
    assert 1 - model.score(test.iloc[:, :-1], test.iloc[:, -1]) < error + 0.02


@pytest.mark.parametrize("variance", [1e2, 1e6])
def test_probabilities_of_separate_classes_are_sharp(variance):
    y = np.arange(45) % 3
    X = np.eye(3)[y] + 0.1 * np.random.default_rng(0).normal(size=(45, 3))
    model = GPClassifier(RBF(1.5, variance), optimize=False).fit(X[:30], y[:30])
    assert model.predict_proba(X[30:])[np.arange(15), y[30:]].min() > 0.85


def test_ep_settles_under_heavy_weights():
    X, weights = np.repeat([[-1.5], [0], [1.5]], 2, axis=0), 1e5 * np.array([9, 1, 5, 5, 2, 8])
    model = GPClassifier(random_state=0).fit(X, [0, 1] * 3, weights)
    assert_allclose(model.predict_proba(X[::2])[:, 1], [0.1, 0.5, 0.8], atol=1e-3)


def test_a_class_of_no_weight_is_no_class():
    X, y = np.arange(9.0)[:, None], np.repeat(["a", "b", "c"], 3)
    model = GPClassifier(optimize=False).fit(X, y, y != "b")
    assert (model.classes_.tolist(), model.evidence_kind_) == (["a", "c"], "EP")
    assert model.predict([[0], [8]]).tolist() == ["a", "c"]
