import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayescore import plot, selection
from bayescore.evidence import Evidence
from pictures import drawn, points

MODELS = {
    "a": Evidence(-1e9 - np.log(3), 0.25, "bridge"),
    "b": Evidence(-1e9, None, "lower bound"),
    "c": Evidence(-1e9 - 5000, None, "Laplace"),
    "d": Evidence(-np.inf, None, "exact"),
}


def test_each_model_has_its_bayes_factor_error_kind_and_probability(ax):
    assert plot.evidence(MODELS, ax=ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == list("abcd")
    found = [points(ax, kind).ravel() for kind in ("bridge", "lower bound", "Laplace")]
    assert_allclose(found, [[-np.log(3), 0], [0, 1], [-5000, 2]], atol=1e-6)
    (bar,) = ax.containers[0].lines[2][0].get_segments()
    assert_allclose(bar[:, 0], -np.log(3) + np.array([-0.5, 0.5]), atol=1e-6)
    assert drawn(ax, "lower bound").get_marker() == ">"
    assert drawn(ax, "Laplace").get_markerfacecolor() == "none"
    chances = [label.get_text() for label in ax.child_axes[0].get_yticklabels()]
    assert chances == ["0.250", "0.750", "< 0.001", "< 0.001"]
    assert (ax.get_xscale(), ax.texts[0].get_text()) == ("symlog", "zero evidence")


def test_a_prior_can_make_the_best_model_one_of_less_evidence(ax):
    result = selection.compare({name: MODELS[name] for name in "ab"}, prior=[0.9, 0.1])
    assert_allclose(points(plot.evidence(result, ax=ax), "lower bound")[0], np.log(3), atol=1e-6)


def test_a_list_is_refused():
    with pytest.raises(TypeError, match="dict"):
        plot.evidence(list(MODELS.values()))
