"""Generative classifiers and the string kernel, beside scikit-learn."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.naive_bayes import GaussianNB, MultinomialNB

from bayescore.generative import GaussianClassifier, NaiveBayes
from bayescore.kernels import Spectrum
from peers.measure import race, report
from suite.generative import STRINGS, clouds, documents, sequences


def _compare(work, ours, theirs, X, y, repeats):
    models = {"bayescore": ours, "scikit-learn": theirs}
    seconds, _ = race({name: partial(m.fit, X, y) for name, m in models.items()}, repeats)
    report(f"{work}, fit", seconds)
    seconds, found = race({k: partial(m.predict_proba, X) for k, m in models.items()}, repeats)
    # Theirs plug estimates in, so the classes agree and the probabilities only nearly.
    assert np.mean(np.equal(*(each.argmax(axis=1) for each in found.values()))) > 0.99
    report(f"{work}, predict", seconds)


def classifiers(repeats):
    """100,000 × 30 Gaussian rows in 8 classes, and 20,000 sparse documents in 20."""
    peers = {
        "full": QuadraticDiscriminantAnalysis(solver="eigen"),
        "tied": LinearDiscriminantAnalysis(solver="lsqr"),
        "diag": GaussianNB(),
    }
    for kind, peer in peers.items():
        _compare(kind, GaussianClassifier(covariance_type=kind, n_jobs=1), peer, *clouds(), repeats)
    ours = NaiveBayes(distributions="multinomial", n_jobs=1)
    _compare("multinomial", ours, MultinomialNB(), *documents(), repeats)


def _by_counting(strings, length):
    counter = CountVectorizer(analyzer="char", ngram_range=(length, length), lowercase=False)
    counts = counter.fit_transform(strings)
    return cosine_similarity(counts.toarray() if counts.shape[1] < 2000 else counts)


def strings(repeats):
    """The spectrum kernel's matrix for 3,000 strings of 300 characters."""
    for name, (alphabet, length) in STRINGS.items():
        texts = sequences(alphabet)
        seconds, results = race(
            {
                "bayescore": partial(Spectrum(length, 1.0), texts),
                "scikit-learn": partial(_by_counting, texts, length),
            },
            repeats,
        )
        assert_allclose(*results.values(), atol=1e-12)
        report(f"spectrum, {name}", seconds)


WORKLOADS = [classifiers, strings]
