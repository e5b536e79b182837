import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayescore import plot
from bayescore.hmm import GaussianHMM
from bayescore.latent import PPCA, MixtureOfFactorAnalyzers
from bayescore.mixture import (
    BayesianGaussianMixture,
    DirichletProcessMixture,
    GaussianMixture,
    PoissonMixture,
)
from pictures import points

FULL = np.array([[4, 1, -1.5], [1, 2, 0.3], [-1.5, 0.3, 1]])
MEANS = np.array([[0.0, 1, 2], [30, 20, 10]])
X = np.random.default_rng(0).multivariate_normal(np.zeros(3), FULL, 120) + MEANS.repeat(60, axis=0)
# As given, and as matrices.
KINDS = {
    "full": ([FULL, 2 * FULL], [FULL, 2 * FULL]),
    "tied": (FULL, [FULL, FULL]),
    "diag": ([[1, 2, 3], [4, 5, 6]], [np.diag([1, 2, 3]), np.diag([4, 5, 6])]),
    "spherical": ([2, 5], [2 * np.eye(3), 5 * np.eye(3)]),
}


def assert_contour(outline, mean, covariance, level):
    """Every point is at the level's Mahalanobis distance, and the area is the whole ellipse's."""
    white = np.linalg.solve(np.linalg.cholesky(covariance), outline - mean[:, None])
    square = stats.chi2.ppf(level, 2)
    assert_allclose((white**2).sum(axis=0), square, rtol=1e-6)
    area = abs(white[0, :-1] @ white[1, 1:] - white[0, 1:] @ white[1, :-1]) / 2
    assert area == pytest.approx(np.pi * square, rel=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_each_covariance_type_gives_the_contour_of_its_marginal(ax, kind):
    given, matrices = KINDS[kind]
    model = GaussianMixture.from_parameters(
        weights=[0.3, 0.7], means=MEANS, covariances=given, covariance_type=kind
    )
    assert plot.ellipses(model, columns=(2, 0), level=0.8, ax=ax) is ax
    for k, label in enumerate(["0: weight 0.3", "1: weight 0.7"]):
        covariance = matrices[k][np.ix_([2, 0], [2, 0])]
        assert_contour(points(ax, label), MEANS[k, [2, 0]], covariance, 0.8)


def test_covariances_are_read_as_they_were_fitted(ax):
    model = GaussianMixture.from_parameters(
        weights=[0.3, 0.7], means=MEANS, covariances=FULL, covariance_type="tied"
    )
    plot.ellipses(model.set_params(covariance_type="diag"), ax=ax)
    assert_contour(points(ax, "0: weight 0.3"), MEANS[0, :2], FULL[:2, :2], 0.95)


def test_units_that_differ_by_many_orders_lose_nothing(ax):
    units, offsets = np.array([1e3, 1e-12, 1]), np.array([1.7e9, 0, 0])
    model = GaussianHMM.from_parameters(
        startprob=[1],
        transmat=[[1]],
        means=[offsets],
        covars=[FULL * np.outer(units, units)],
        covariance_type="full",
    )
    outline = (points(plot.ellipses(model, ax=ax), "state 0").T - offsets[:2]) / units[:2]
    assert_contour(outline.T, np.zeros(2), FULL[:2, :2], 0.95)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        BayesianGaussianMixture(2, n_init=1, random_state=0),
        DirichletProcessMixture(n_draws=20, n_warmup=20, n_chains=1, n_particles=0, random_state=0),
        MixtureOfFactorAnalyzers(2, n_factors=1, n_init=1, max_iter=5, random_state=0),
    ],
)
def test_rows_take_the_colour_of_their_ellipse_and_gaps_are_ticks(ax, model):
    table = pd.DataFrame(X, columns=["a", "b (m)", "c"], copy=True)
    table.loc[3, "a"] = np.nan
    plot.ellipses(model.fit(table), table, columns=("b (m)", "a"), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b (m)", "a")
    outlines = [line for line in ax.lines if "weight" in line.get_label()]
    for k, (dots, line) in enumerate(zip(ax.collections, outlines, strict=True)):
        rows = np.delete(np.arange(60), 3) if model.means_[k, 0] < 15 else np.arange(60, 120)
        assert_array_equal(dots.get_offsets(), X[rows][:, [1, 0]])
        if hasattr(model, "components_"):
            loadings = model.components_[k]
            covariance = loadings.T @ loadings + np.diag(model.noise_variance_[k])
        else:
            covariance = model.covariances_[k]
        assert_contour(line.get_xydata().T, model.means_[k, 1::-1], covariance[1::-1, 1::-1], 0.95)
    assert [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "|"] == [X[3, 1]]


def test_a_light_component_is_left_out_only_if_it_has_no_row(ax):
    model = GaussianMixture.from_parameters(
        weights=[0.998, 0.001, 0.001], means=[*MEANS, [-99, 0, 0]], covariances=[FULL] * 3
    )
    labels = plot.ellipses(model, X, ax=ax).get_legend_handles_labels()[1]
    assert labels == ["0: weight 1", "1: weight 0.001"]


@pytest.mark.parametrize(
    ("model", "columns", "words"),
    [
        (PoissonMixture(1).fit(np.abs(X).round()), (0, 1), "got a PoissonMixture"),
        (PPCA(1).fit(X), (0, 1), "got a PPCA"),
        (GaussianMixture(1).fit(X[:, :1]), (0, 1), "needs two columns"),
        (GaussianMixture(1).fit(X), (1, 1), "two different columns"),
        (GaussianMixture(1).fit(X), (0, 3), "columns has 3"),
    ],
)
def test_bad_input_is_refused(model, columns, words):
    with pytest.raises((TypeError, ValueError), match=words):
        plot.ellipses(model, columns=columns)
