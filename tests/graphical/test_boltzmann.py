import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import comb, logsumexp, softmax
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import BernoulliRBM
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayescore
from bayescore._native import boltzmann
from bayescore.graphical import BoltzmannMachine, _boltzmann_learning, _boltzmann_partition
from bayescore.graphical import RestrictedBoltzmannMachine as RBM
from bayescore.graphical._boltzmann_energies import jumped
from bayescore.graphical._boltzmann_rows import Patterns
from bayescore.mcmc import SamplingWarning
from bayescore.mixture import BernoulliMixture
from grid_cases import interrupted

R = np.random.default_rng


def states(n):
    return np.array(list(itertools.product([0.0, 1.0], repeat=n)))


def restricted(n_hidden, n_visible=5, **options):
    """A machine, and the log weight of each visible state, summed over every hidden one."""
    generator, v, h = R(0), states(n_visible), states(n_hidden)
    W, b, c = (generator.normal(size=s) for s in [(n_hidden, n_visible), n_visible, n_hidden])
    given = {"components": W, "intercept_visible": b, "intercept_hidden": c}
    joint = (h @ c)[:, None] + h @ W @ v.T + v @ b
    return RBM.from_parameters(**given, random_state=0, **options), logsumexp(joint, axis=0)


def visible(n=5, **options):
    upper, b, v = np.triu(R(0).normal(size=(n, n)), 1), R(1).normal(size=n), states(n)
    given = {"couplings": upper + upper.T, "intercept": b}
    logs = v @ b + ((v @ upper) * v).sum(axis=1)
    return BoltzmannMachine.from_parameters(**given, random_state=0, **options), logs


each_machine = pytest.mark.parametrize(
    "make",
    [lambda **o: restricted(3, **o), lambda **o: restricted(7, **o), visible],
    ids=["few hidden", "many hidden", "visible"],
)


def assert_frequencies(rows, logs):
    chances, n = softmax(logs), len(rows)
    counts = np.bincount((rows @ 2 ** np.arange(5)[::-1]).astype(int), minlength=32)
    assert (np.abs(counts - n * chances) < 4.5 * np.sqrt(n * chances) + 2).all()


QUICK = {"binarize": 0.5, "max_iter": 1, "batch_size": 10, "random_state": 0, "n_jobs": 1}
QUICK["n_temperatures"] = 20


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([RBM(2, **QUICK), BoltzmannMachine(**QUICK)])
def test_scikit_learn_conventions(estimator, check, monkeypatch):
    monkeypatch.setattr(_boltzmann_learning, "_ROUND", (5, 5))
    check(estimator)


@each_machine
def test_exact_answers_match_enumeration(make):
    model, logs = make()
    found = model.log_partition()
    assert (found.kind, found.standard_error) == ("exact", None)
    assert_allclose(found, logsumexp(logs), rtol=1e-13)
    assert_allclose(model.score_samples(states(5)), logs - logsumexp(logs), rtol=1e-11)
    total = np.arange(32) @ (logs - logsumexp(logs))
    assert_allclose(model.log_likelihood(states(5), sample_weight=np.arange(32)), total)
    assert_frequencies(model.sample(20_000), logs)
    flips = model._energy().flip_gains(states(5), np.full(32, 4))
    assert_allclose(flips, logs[np.arange(32) ^ 1] - logs, atol=1e-12)


def test_hidden_probabilities_match_enumeration():
    model, h = restricted(3)[0], states(3)
    joint = (states(5) @ model.components_.T + model.intercept_hidden_) @ h.T
    assert_allclose(model.transform(states(5)), softmax(joint, axis=1) @ h, rtol=1e-12)


@each_machine
def test_annealing_errs_by_its_standard_error(make):
    model, logs = make(n_temperatures=20, n_particles=128, n_jobs=1)
    scores = []
    for model._seed in range(60):
        model._partition = None
        found = model.log_partition(method="annealed")
        scores.append((found - logsumexp(logs)) / found.standard_error)
    assert abs(np.mean(scores)) < 4 / np.sqrt(60)
    assert abs(np.std(scores) - 1) < 4 / np.sqrt(120)


@each_machine
def test_annealed_samples_are_right_for_any_number_of_threads(make, monkeypatch):
    monkeypatch.setattr(_boltzmann_partition, "_QUICK", 0)
    model, logs = make(n_temperatures=20, n_jobs=1)
    assert_frequencies(model.sample(4000), logs)
    assert_array_equal(model.sample(300), model.set_params(n_jobs=2).sample(300))


@each_machine
def test_jumps_and_sweeps_each_lead_to_the_distribution(make):
    (model, logs), generator, start = make(), R(0), np.zeros((2000, 5))
    assert_frequencies(model._energy().sweeps(start, 40, generator), logs)
    for _ in range(40):
        start = jumped(model._energy(), start, states(5)[::3], generator)
    assert_frequencies(start, logs)


def two_modes():
    generator = R(0)
    return generator.random((500, 1)) < 0.3, generator.random((500, 30)) < 0.02


def test_modes_that_sweeps_cannot_cross_get_their_masses():
    on, noise = two_modes()
    truth = np.log(np.where(on, 0.3, 0.7)).mean() + 30 * np.log(np.where(noise, 0.02, 0.98)).mean()
    model = RBM(4, random_state=0, n_temperatures=500).fit(on ^ noise)
    assert model.converged_
    assert model.score(on ^ noise) > truth - 0.2
    found = model.log_partition("annealed")
    assert abs(found - model.log_partition()) < 4 * found.standard_error < 0.25


@pytest.mark.parametrize("kind", ["restricted", "visible"])
def test_annealing_finds_a_mode_that_gains_its_mass_late(kind):
    # Sweeps are held by the broad mode near all-off long before all-on outweighs it.
    n, options = 40, {"n_temperatures": 1000, "n_jobs": 1, "random_state": 0}
    on = np.arange(n + 1)
    ways = np.log(comb(n, on))
    if kind == "restricted":
        given = {"intercept_visible": np.full(n, -1.0), "intercept_hidden": [-265.0]}
        model = RBM.from_parameters(components=np.full((1, n), 8.0), **given, **options)
        logs = ways - on + np.logaddexp(0, 8 * on - 265)
    else:
        given = {"couplings": 0.8 * (1 - np.eye(n)), "intercept": np.full(n, -15.55)}
        model = BoltzmannMachine.from_parameters(**given, **options)
        # Annealing then starts from these rows' low means, and the parameters do not move.
        model.set_params(learning_rate=1e-12, n_particles=1280).partial_fit(np.eye(n))
        logs = ways - 15.55 * on + 0.4 * on * (on - 1)
    found = model.log_partition("annealed")
    assert (found.method, found.kind, found.converged) == ("annealed", "Monte Carlo", True)
    assert abs(found - logsumexp(logs)) < 4 * found.standard_error < 0.4


def test_a_biased_fit_with_the_wrong_masses_has_not_converged():
    model = RBM(4, persistent=False, random_state=0)
    with pytest.warns(ConvergenceWarning, match="poor fit: .* Set persistent=True"):
        assert not model.fit(np.logical_xor(*two_modes())).converged_


def test_each_sign_of_a_poor_fit_is_named():
    data = Patterns.of(np.packbits(states(3) > 0, axis=1), np.ones(8), 3)
    shortfall = _boltzmann_learning.shortfall
    assert shortfall(data, np.log(1 / 8), np.full(3, 0.55), 2000) is None
    assert "independent columns score -2.079" in shortfall(data, -3, np.full(3, 0.5), 2000)
    assert "column 1 is on in 80%" in shortfall(data, -2, np.array([0.5, 0.8, 0.5]), 2000)
    assert shortfall(data, -2, np.array([0.5, 0.8, 0.5]), 40) is None


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("weight", [None, np.arange(32) % 3, np.arange(32) % 2])
def test_the_evidence_is_bic_and_compares_with_a_mixture(weight, monkeypatch):
    monkeypatch.setattr(_boltzmann_partition, "_QUICK", 0)
    X, n = states(5), 32 if weight is None else weight.sum()
    model = RBM(2, **QUICK).fit(7 * X, sample_weight=weight)
    assert_allclose(
        model.log_evidence_, model.log_likelihood(X, sample_weight=weight) - 17 / 2 * np.log(n)
    )
    assert_allclose(model.log_evidence_error_, n * model.log_partition().standard_error)
    peer = BernoulliMixture(1).fit(X, sample_weight=weight)
    assert (model.evidence_kind_, model.data_fingerprint_) == ("BIC", peer.data_fingerprint_)
    assert (model.partial_fit(X).log_evidence_, model.data_fingerprint_) == (None, None)


def test_a_fit_that_falls_has_not_converged(monkeypatch):
    values = itertools.chain([-0.1], itertools.repeat(-0.5))
    monkeypatch.setattr(_boltzmann_learning, "monitor", lambda *_: lambda _: next(values))
    monkeypatch.setattr(_boltzmann_learning, "_ROUND", (1, 1))
    with pytest.warns(ConvergenceWarning, match="fell from -0.1 to -0.5"):
        assert not RBM(2).fit(states(3)).converged_


def test_poor_annealing_warns_and_huge_sums_are_refused():
    model = RBM.from_parameters(
        components=R(0).normal(0, 3, (40, 40)), n_temperatures=3, random_state=0
    )
    for query in (model.log_partition, model.sample, lambda: model.score(np.ones((1, 40)))):
        with pytest.warns(SamplingWarning, match="Raise n_temperatures"):
            query()
    model.set_params(warm_start=True, max_iter=1, batch_size=2, learning_rate=1e-9)
    with pytest.warns(ConvergenceWarning):
        assert model.fit(np.eye(40)).log_evidence_ is None
    assert "raise n_temperatures" in model.evidence_kind_
    with pytest.raises(ValueError, match=r"2\^40 states"):
        model.log_partition(method="exact")


def test_strong_weights_do_not_overflow_and_edits_are_seen():
    model = RBM.from_parameters(components=[[2000.0, -2000.0]])
    assert_allclose(model.score_samples([[1, 0], [0, 1]]), [0, -2000], atol=1e-12)
    model.components_[:] = 0
    assert_allclose(model.score([[1, 0]]), np.log(0.25))


@pytest.mark.parametrize("options", [{}, {"persistent": False, "n_steps": 5}])
def test_a_visible_machine_finds_the_posterior_mode(options):
    v, (i, j) = states(5), np.triu_indices(5, 1)
    counts, features = R(0).multinomial(2000, softmax(visible()[1])), np.c_[v[:, i] * v[:, j], v]

    def loss(theta):
        logs = features @ theta
        return 2000 * logsumexp(logs) - counts @ logs + theta[:10] @ theta[:10] / 2

    best = minimize(loss, np.zeros(15))
    model = BoltzmannMachine(random_state=0, **options).fit(v, sample_weight=counts)
    assert model.converged_
    logs = features @ np.r_[model.couplings_[i, j], model.intercept_]
    assert_allclose(model.log_evidence_, counts @ (logs - logsumexp(logs)) - 15 / 2 * np.log(2000))
    # A draw from the posterior would lose half a nat for each of the 15 parameters.
    assert loss(np.r_[model.couplings_[i, j], model.intercept_]) < best.fun + 1
    assert_array_equal(model.couplings_, model.couplings_.T)


def test_held_out_digits_are_likelier_than_under_scikit_learn():
    X = R(0).permutation(load_digits().data > 7).astype(float)
    train, test = X[:1300], X[1300:]
    peer = BernoulliRBM(12, learning_rate=0.05, n_iter=30, random_state=0).fit(train)
    names = ["components", "intercept_visible", "intercept_hidden"]
    theirs = RBM.from_parameters(**{name: getattr(peer, name + "_") for name in names})
    model = RBM(12, random_state=0, n_jobs=1, n_temperatures=1000).fit(train)
    assert model.score(test) > theirs.score(test)
    exact, found = model.log_partition(), model.log_partition(method="annealed")
    assert abs(found - exact) < 4 * found.standard_error < 0.2


@pytest.mark.parametrize("model", [RBM(6, random_state=0), BoltzmannMachine(random_state=0)])
def test_partial_fits_learn_and_go_on_from_a_file(model, tmp_path):
    truth, logs = visible()
    for seed in range(20):
        model.partial_fit(rows := truth.sample(3000, random_state=seed))
    means, chances = rows.mean(axis=0), softmax(logs)
    independent = states(5) @ np.log(means) + (1 - states(5)) @ np.log(1 - means)
    best, found = truth.score_samples(states(5)), model.score_samples(states(5))
    assert chances @ (best - found) < chances @ (best - independent) / 4
    assert (model.n_iter_, model.converged_) == (20, False)
    bayescore.save(model, tmp_path / "model.bayes")
    again = bayescore.load(tmp_path / "model.bayes")
    assert again.partial_fit(rows).score(rows) == model.partial_fit(rows).score(rows)


def test_a_warm_start_goes_on_and_a_short_fit_warns():
    model = restricted(3, warm_start=True, max_iter=1, learning_rate=1e-9)[0]
    before = model.components_.copy()
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model.fit(states(5))
    assert not model.converged_
    assert_allclose(model.components_, before, atol=1e-6)
    with pytest.raises(ValueError, match="warm_start=False"):
        model.set_params(n_components=4).fit(states(5))
    assert model.components_.shape == (3, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RBM().fit([[0, 1], [1, 2]]), "2.0 at row 1, column 1. .* binarize"),
        (lambda: RBM(binarize=0).fit([[0, np.nan]]), "NaN at row 0, column 1"),
        (lambda: RBM(prior_variance=1e-310).fit([[0, 1]]), "prior_variance=1e-310 is too small"),
        (lambda: RBM().fit([[0], [1]], sample_weight=[1e308, 1e308]), r"at most 1e\+100"),
        (lambda: RBM(0).fit([[0, 1]]), "n_components"),
        (lambda: RBM(learning_rate=5).fit([[0, 1]]), "at most 1"),
        (lambda: RBM.from_parameters(components=[[1]], intercept_hidden=[1, 2]), "1 values"),
        (lambda: BoltzmannMachine.from_parameters(couplings=[[0, 1], [2, 0]]), "symmetric"),
        (lambda: BoltzmannMachine.from_parameters(couplings=[[1]]), "zero on its diagonal"),
        (lambda: boltzmann.sweep(*np.ones((3, 2, 2)), np.ones(3), 1, R(0)), "agree in shape"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_ctrl_c_ends_a_sweep_of_many_chains():
    states, fields, couplings = np.zeros((3, 3000, 3000))
    with interrupted():
        boltzmann.sweep(states, fields, couplings, np.ones(3000), 1.0, np.random.default_rng(0))
    assert not states[-1].any()
