"""A sparse matrix whose indices are out of range is refused before any loop follows them."""

import numpy as np
import pytest
from scipy import sparse

from bayescore import batch, selection
from bayescore.generative import NaiveBayes
from bayescore.graphical import (
    BoltzmannMachine,
    GaussianRandomField,
    HarmonicClassifier,
    LinearChainCRF,
)
from bayescore.linear import BayesianLinearRegression
from bayescore.mixture import BernoulliMixture

Y = np.array([0, 1, 0, 1])
GOOD = sparse.csr_array(np.eye(4))


def regression():
    return BayesianLinearRegression(prior_variance=1.0, noise_variance=1.0).fit(GOOD, Y)


USES = {
    "naive Bayes": lambda X: NaiveBayes(distributions="bernoulli").fit(X, Y),
    "Boltzmann": lambda X: BoltzmannMachine().fit(X),
    "regression": lambda X: BayesianLinearRegression().fit(X, Y),
    "prediction": lambda X: regression().predict(X),
    "mixture": lambda X: BernoulliMixture().fit(X),
    "CRF": lambda X: LinearChainCRF().fit(X, Y),
    "harmonic": lambda X: HarmonicClassifier(graph="precomputed").fit(X, Y),
    "field": GaussianRandomField,
    "folds": lambda X: selection.k_fold(BernoulliMixture(), X, cv=2),
    "compare": lambda X: selection.compare({"a": BernoulliMixture().fit(GOOD)}, data=X),
    "criteria": lambda X: selection.information_criteria(regression(), X, Y),
    "checkpoint": lambda X: batch.fit(BernoulliMixture(), X, checkpoint="job"),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("index", [4, 10**8, -1])
def test_an_index_out_of_range_is_refused(use, kind, index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = kind((np.ones(4), [0, 1, 2, index], np.arange(5)), shape=(4, 4))
    with pytest.raises(ValueError, match="is not a valid sparse matrix of shape"):
        USES[use](X)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix])
def test_a_matrix_with_repeats_and_zeros_is_left_as_it_was(kind):
    X = kind(([0.5, 0.0, 0.5, 1.0], [1, 0, 1, 0], [0, 3, 4]), shape=(2, 2))
    before = [(part, part.copy()) for part in (X.data, X.indices, X.indptr)]
    model = BernoulliMixture().fit(X)
    np.testing.assert_allclose(model.probabilities_, [[0.5, 0.5]])
    for now, (part, values) in zip((X.data, X.indices, X.indptr), before, strict=True):
        assert now is part
        np.testing.assert_array_equal(now, values)
