import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayescore import plot
from bayescore.generative import GaussianClassifier
from pictures import points


@pytest.mark.parametrize("n_rows", [7, 100_000])
def test_the_curves_sum_the_errors_of_the_surest_rows(ax, n_rows):
    generator = np.random.default_rng(0)
    table, y = generator.dirichlet(np.ones(3), n_rows), generator.integers(3, size=n_rows)
    assert plot.error_reject(table, y, label="m", ax=ax) is ax
    order = np.argsort(-table.max(axis=1))
    for name, errors in {"observed": table.argmax(1) != y, "expected": 1 - table.max(1)}.items():
        rejected, found = points(ax, f"m, {name}")
        accepted = np.rint((1 - rejected) * n_rows).astype(int)
        assert_allclose(found, np.r_[0, errors[order].cumsum()][accepted] / n_rows)
        assert (rejected[0], rejected[-1]) == (0, 1)
        assert min(n_rows, 2000) < len(rejected) <= 2001


def test_a_model_in_place_of_its_probabilities_is_refused():
    with pytest.raises(TypeError, match=r"model.predict_proba\(X\)"):
        plot.error_reject(GaussianClassifier())
