import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal

from bayescore._native import relevance


class Regression:
    """23 correlated columns and unit noise, by dense algebra."""

    def __init__(self):
        generator = np.random.default_rng(0)
        self.X = generator.normal(size=(40, 23)) + generator.normal(size=(40, 1))
        self.y = self.X[:, :6] @ [3, -2, 1, 1, 0.5, -0.5] + generator.normal(size=40)
        self.start = np.where(np.arange(23) % 3 == 0, 0.7, 0.0)

    def evidence(self, variance):
        return multivariate_normal.logpdf(self.y, cov=self.X * variance @ self.X.T + np.eye(40))

    def swept(self, variance):
        inside = variance > 0
        both = np.column_stack([self.X, self.y])
        gram = both.T @ both
        rows = gram[:-1][inside]
        covariance = np.linalg.inv(rows[:, :-1][:, inside] + np.diag(1 / variance[inside]))
        table = (gram - rows.T @ covariance @ rows)[:-1]
        table[inside] = covariance @ rows
        table[:, :-1][:, inside] = (covariance @ rows)[:, :-1].T
        table[np.ix_(inside, np.append(inside, False))] = -covariance
        return table[:, :-1].copy(), table[:, -1]

    def propose(self, variance):
        table, score = self.swept(variance)
        return relevance.propose(variance, 0, 0, table.diagonal(), score)


def test_proposals_maximise_the_evidence_one_variance_at_a_time():
    problem = Regression()
    proposals, gains = problem.propose(problem.start)
    before = problem.evidence(problem.start)
    for j, (proposal, gain) in enumerate(zip(proposals, gains, strict=True)):

        def loss(value, j=j):
            return before - problem.evidence(np.where(np.arange(23) == j, value, problem.start))

        assert_allclose(gain, -loss(proposal), atol=1e-9)
        assert gain > -minimize_scalar(loss, bounds=(0, 50)).fun - 1e-9


def test_rank_one_updates_match_steps_from_fresh_algebra():
    problem = Regression()
    variance, kinds = problem.start.copy(), set()
    for _ in range(40):  # more than wait for one matrix product
        proposals, gains = problem.propose(variance)
        deletions = np.where(proposals == 0, gains, 0)
        j = np.argmax(deletions if deletions.max() > 0 else gains)
        kinds.add((variance[j] > 0, proposals[j] > 0))
        variance[j] = proposals[j]
    found, n_steps = relevance.ascend(problem.start, 0, 0, *problem.swept(problem.start), 0.0, 40)
    assert (n_steps, len(kinds)) == (40, 3)
    assert_allclose(found, variance, rtol=1e-6)


def test_limits_hold_a_weight_in_and_another_out():
    problem = Regression()
    least, floor = np.zeros((2, 23))
    least[21], floor[1] = 0.5, 1e9
    found, _ = relevance.ascend(
        problem.start, least, floor, *problem.swept(problem.start), 1e-9, 999
    )
    assert_allclose(found[[21, 1]], [0.5, 0])


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="must match the pool"):
        relevance.ascend(np.zeros(3), 0, 0, np.eye(2), np.zeros(3), 0.0, 5)
    with pytest.raises(ValueError, match="broadcast"):
        relevance.propose(np.zeros(3), 0, 0, np.ones(2), np.zeros(3))
