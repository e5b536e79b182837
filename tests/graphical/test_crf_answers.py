"""The CRF against enumeration, finite differences and a quadratic programme."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax
from scipy.stats import chisquare

from bayescore._core.workers import Workers
from bayescore._native import crf, items
from bayescore.graphical import LinearChainCRF
from bayescore.graphical._crf_likelihood import Loss, Problem
from bayescore.inference import _sequences
from crf_cases import counts, cut, every_path, log_probabilities, rows, weights

FULL = {"all_possible_states": True, "all_possible_transitions": True}


@pytest.mark.parametrize(("n_labels", "longest"), [(2, 6), (3, 5), (5, 3), (18, 2)])
def test_queries_match_enumeration(n_labels, longest):
    X, y = rows([8] * 10, n_labels)
    model = LinearChainCRF(compute_evidence=False, tol=1e-3).fit(X + 3, y, lengths=[8] * 10)
    lengths = [longest, 1, 2]
    X, y = rows(lengths, n_labels, seed=1)
    best, marginals, total = [], [], 0.0
    for part, labels in zip(cut(X + 3, lengths), cut(y, lengths), strict=True):
        paths, logs = log_probabilities(model, part)
        best.extend(paths[logs.argmax()])
        marginals.extend(np.tensordot(np.exp(logs), np.eye(n_labels)[paths], 1))
        total += logs[(paths == labels).all(axis=1)].item()
    assert_array_equal(model.predict(X + 3, lengths=lengths), best)
    assert_allclose(model.predict_proba(X + 3, lengths=lengths), marginals, atol=1e-12)
    assert_allclose(model.log_likelihood(X + 3, y, lengths=lengths), total, rtol=1e-11)
    assert model.score(X + 3, y, lengths=lengths) == np.mean(y == best)


def test_sampled_paths_have_their_probabilities():
    X, y = rows([40], 2)
    model = LinearChainCRF(c2=5).fit(X, y)
    draws = model.sample_paths(X[:3], n_draws=4000, random_state=0)
    expected = 4000 * np.exp(log_probabilities(model, X[:3])[1])
    assert chisquare(np.bincount(draws @ [4, 2, 1], minlength=8), expected).pvalue > 1e-3


@pytest.mark.parametrize(("n_labels", "density"), [(2, 0.6), (5, 0.03), (9, 0.6), (19, 0.1)])
@pytest.mark.parametrize("segment", [2**21, 40])
def test_gradient_matches_finite_differences(n_labels, density, segment, monkeypatch):
    monkeypatch.setattr(_sequences, "_SEGMENT_CELLS", segment)
    generator = np.random.default_rng(0)
    X = csr_array(generator.normal(size=(60, 8)) * (generator.random((60, 8)) < density))
    labels = generator.permutation(60) % n_labels
    ends, frequency = np.array([1, 25, 30, 60]), np.array([0.5, 2, 2, 3])
    problem = Problem(X, labels, ends, frequency, all_states=False, all_transitions=False)
    loss, point = Loss(problem, Workers()), generator.normal(size=problem.size)
    for way in generator.normal(size=(4, problem.size)):
        slope = (loss(point + 1e-5 * way)[0] - loss(point - 1e-5 * way)[0]) / 2e-5
        assert_allclose(loss(point)[1] @ way, slope, rtol=1e-6)


@pytest.mark.parametrize("n_labels", [2, 5])
@pytest.mark.parametrize("size", [1, 20, 100, 1e4])
def test_a_weight_for_each_sequence_matches_enumeration(n_labels, size):
    lengths, generator = [3, 1, 2, 3, 1, 1, 3, 2] * 2, np.random.default_rng(0)
    (X, y), frequency = rows(lengths, n_labels), generator.gamma(1, size=16)
    full = {"all_states": True, "all_transitions": True}
    problem = Problem(csr_array(X), y, np.cumsum(lengths), frequency, **full)
    states = size * generator.normal(size=(n_labels, 4))
    steps = min(size, 200) * generator.uniform(-1, 1, n_labels**2)
    value, gradient = Loss(problem, Workers())(np.r_[states.T.ravel(), steps])
    w, tables = np.r_[states.ravel(), steps], [t for t, _ in enumerated(X, y, lengths, n_labels)]
    assert_allclose(value, frequency @ [logsumexp(t @ w) for t in tables], rtol=1e-12)
    found = np.r_[gradient[: states.size].reshape(4, -1).T.ravel(), gradient[states.size :]]
    assert_allclose(found, frequency @ [softmax(t @ w) @ t for t in tables], atol=1e-9)


def enumerated(X, y, lengths, n_labels):
    """For each sequence, every path's features less the true one's, and its wrong labels."""
    for part, labels in zip(cut(X, lengths), cut(y, lengths), strict=True):
        paths, features = every_path(part, n_labels)
        yield features - counts(part, labels, n_labels), (paths != labels).sum(axis=1)


@pytest.mark.parametrize("c1", [0, 0.7])
def test_the_fit_is_the_optimum_of_the_enumerated_objective(c1):
    lengths, frequency = [3, 4, 2, 1, 4, 3], np.array([1, 2.5, 0.5, 1, 3, 1])
    X, y = rows(lengths)
    model = LinearChainCRF(c1=c1, c2=0.2, tol=1e-12, **FULL).fit(X, y, frequency, lengths=lengths)
    w, tables = weights(model), [table for table, _ in enumerated(X, y, lengths, 3)]
    value = frequency @ [logsumexp(t @ w) for t in tables] + 0.2 * w @ w + c1 * np.abs(w).sum()
    slope = frequency @ [softmax(t @ w) @ t for t in tables] + 0.4 * w
    assert_allclose(model.history_[-1], -value, rtol=1e-12)
    assert_allclose(slope[w != 0], -c1 * np.sign(w[w != 0]), atol=1e-5)
    assert (np.abs(slope[w == 0]) <= c1).all()
    assert (w == 0).any() == (c1 > 0)
    assert (np.diff(model.history_) > 0).all()


@pytest.mark.parametrize("scale", [1, 1e7])
def test_evidence_is_laplaces_with_the_enumerated_hessian(scale):
    lengths = [3, 4, 2, 1, 4, 3] * 3
    X, y = rows(lengths)
    X[:, 0] *= scale
    model = LinearChainCRF(c2=0.3, tol=1e-11, **FULL).fit(X, y, lengths=lengths)
    w, roots, value = weights(model), [], 0.0
    for table, _ in enumerated(X, y, lengths, 3):
        p = softmax(table @ w)
        roots.append((table - p @ table) * np.sqrt(p[:, None] / 0.6))
        value += logsumexp(table @ w)
    spectrum = np.linalg.svd(np.vstack(roots), compute_uv=False)
    assert model.evidence_kind_ == "Laplace"
    expected = -value - 0.3 * w @ w - np.log1p(spectrum**2).sum() / 2
    assert_allclose(model.log_evidence_, expected, atol=1e-6)


@pytest.mark.parametrize(("n_labels", "lengths"), [(2, [4, 3, 1, 4]), (5, [2, 1, 2, 2, 2])])
@pytest.mark.parametrize("full", [True, False])
def test_max_margin_solves_the_quadratic_programme(n_labels, lengths, full):
    X, _ = rows(lengths, n_labels, 1)
    X[::2, 0], y, n = 0, np.arange(len(X)) * 2 // 3 % n_labels, len(lengths)
    frequency = np.linspace(0.5, 2, n)
    model = LinearChainCRF(
        loss="hinge", c2=0.4, tol=1e-10, standardize=False, **FULL if full else {}
    )
    model.fit(X, y, frequency, lengths=lengths)
    parts = zip(cut(X != 0, lengths), cut(y, lengths), strict=True)
    exists = full | (sum(counts(part, labels, n_labels) for part, labels in parts) > 0)
    tables, costs = zip(*enumerated(X, y, lengths, n_labels), strict=True)
    # The variables are a slack for each sequence and then the weights.
    matrix = np.c_[
        np.repeat(np.eye(n), list(map(len, costs)), axis=0), -np.vstack(tables)[:, exists]
    ]
    oracle = minimize(
        lambda v: (frequency @ v[:n] + 0.4 * v[n:] @ v[n:], np.r_[frequency, 0.8 * v[n:]]),
        np.r_[lengths, np.zeros(exists.sum())],
        jac=True,
        method="SLSQP",
        constraints={
            "type": "ineq",
            "fun": lambda v: matrix @ v - np.concatenate(costs),
            "jac": lambda v: matrix,
        },
        options={"ftol": 1e-12, "maxiter": 500},
    )
    assert_allclose(-model.history_[-1], oracle.fun, rtol=1e-8)
    assert_allclose(weights(model)[exists], oracle.x[n:], atol=1e-4)
    assert not weights(model)[~exists].any()
    rough = model.set_params(tol=0.05).fit(X, y, frequency, lengths=lengths)
    assert -1e-9 <= -rough.history_[-1] - oracle.fun <= rough.duality_gap_ + 1e-9


def test_native_entries_refuse_what_does_not_fit():
    for first, index in [([], []), ([1, 1], [0]), ([0, 2], [0]), ([0, 1], [2]), ([0, 1], [-1])]:
        with pytest.raises(ValueError, match="must"):
            crf.Pattern(first, index, 2)
    pattern, two, square = crf.Pattern([0, 1, 2], [0, 1], 2), np.ones(2), np.ones((2, 2))
    dual = crf.MarginDual(pattern, two, pattern, [1, 2], [0, 1], two, np.ones(6))
    for call in (
        lambda: crf.scores(pattern, two, pattern, two, 1, square),
        lambda: crf.dense_scores(pattern, two, square, 0, square),
        lambda: crf.totals(pattern, two, pattern, square, 0, 3, two),
        lambda: crf.MarginDual(pattern, two, pattern, [1, 2], [0, 2], two, np.ones(6)),
        lambda: dual.visit(np.array([2]), True),
        lambda: items.Encoder({"a": 1}, False, None, None).extend([["a"]]),
    ):
        with pytest.raises(ValueError, match="must"):
            call()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX signals")
def test_ctrl_c_ends_the_reading_of_one_long_sequence():
    encoder, sequence = items.Encoder({}, False, None, None), [["word"] * 1000] * 200_000
    # Reading holds the GIL, so no other thread could send the signal.
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            encoder.extend(sequence)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert encoder.n_rows < len(sequence)
