"""A classifier's scores take the unlabelled rows that its fit takes, and no others."""

import numpy as np
import pandas as pd
import pytest

from bayescore.decision import DecisionClassifier
from bayescore.generative import GaussianClassifier, NaiveBayes
from bayescore.gp import GPClassifier
from bayescore.graphical import HarmonicClassifier

CODES, HIDDEN, WEIGHT = np.arange(40) % 2, np.arange(40) % 5 == 0, 1 + np.arange(40) % 3
X = np.random.default_rng(0).normal(size=(2, 40, 2)) + CODES[:, None]
TEXTS = pd.Series(np.array(["no", "yes"])[CODES])
LABELS = {
    "minus one": np.where(HIDDEN, -1, CODES),
    "NaN": np.where(HIDDEN, np.nan, CODES),
    "None": [None if gap else int(code) for gap, code in zip(HIDDEN, CODES, strict=True)],
    "nullable": pd.Series(CODES, dtype="Int64").mask(HIDDEN),
    "text": TEXTS.mask(HIDDEN),
    "category": TEXTS.mask(HIDDEN).astype("category"),
}


@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("kind", [GaussianClassifier, NaiveBayes, HarmonicClassifier])
def test_accuracy_is_that_of_the_labelled_rows(kind, y):
    model = kind().fit(X[0], y)
    right = model.predict_proba(X[1]).argmax(axis=1) == CODES
    assert model.score(X[1], y, WEIGHT) == pytest.approx(
        np.average(right, weights=WEIGHT * ~HIDDEN)
    )
    with pytest.raises(ValueError, match="no labelled row"):
        model.score(X[1], y, HIDDEN)


@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
def test_an_unlabelled_row_adds_nothing_to_a_harmonic_log_likelihood(y):
    model = HarmonicClassifier().fit(X[0], y)
    logs = np.log(model.predict_proba(X[1])[np.arange(40), CODES][~HIDDEN])
    found = model.log_likelihood(X[1], y, sample_weight=WEIGHT)
    assert found == pytest.approx(logs @ WEIGHT[~HIDDEN])
    with pytest.raises(ValueError, match="7 at row 39"):
        model.log_likelihood(X[1], [-1] * 39 + [7])


def test_minus_one_counts_where_it_is_a_class():
    model = GaussianClassifier().fit(X[0], y := 2 * CODES - 1)
    assert model.score(X[1], y) == pytest.approx(np.mean(model.predict(X[1]) == y))


@pytest.mark.parametrize("model", [GPClassifier(optimize=False), DecisionClassifier(NaiveBayes())])
def test_other_classifiers_name_the_row_without_a_label(model):
    with pytest.raises(ValueError, match="no label at row 0"):
        model.fit(X[0], TEXTS).score(X[1], LABELS["text"])
