import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayescore import plot
from bayescore.mcmc import Trace
from pictures import drawn, n_vertices, points

DRAWS = np.random.default_rng(0).normal(size=(4, 100, 3))
DRAWS[0, :, 0] += 1
TRACE = Trace(DRAWS, {"mu": (), "beta": (2,)})
TRACE.stats["diverging"] = DRAWS[..., 2] > 2.2


def shares(ax):
    """The share of each chain's draws in each bin."""
    heights = np.array([each.get_data().values - each.get_data().baseline for each in ax.patches])
    return heights / heights.sum(axis=1, keepdims=True)


def test_traces_show_each_chain_and_where_it_diverged():
    given = Figure().subplots(2)
    axes = plot.traces(TRACE, "beta", ax=given)
    assert list(axes) == list(given)
    assert [ax.get_title("left") for ax in axes] == ["beta[0]", "beta[1]"]
    assert [ax.get_xlabel() for ax in axes] == ["", "draw"]
    assert_array_equal([points(axes[1], f"chain {k}")[1] for k in range(4)], DRAWS[..., 2])
    assert_array_equal(
        points(axes[0], "divergence")[0], np.unique(np.nonzero(DRAWS[..., 2] > 2.2)[1])
    )
    assert axes[1].get_title("right") == f"R-hat {TRACE.rhat()[2]:.3f}, ESS {TRACE.ess()[2]:.0f}"


def test_long_traces_keep_their_range(ax):
    draws = np.random.default_rng(0).standard_cauchy((2, 50_000, 1))
    plot.traces(Trace(draws), ax=ax)
    assert ax.dataLim.intervaly.tolist() == [draws.min(), draws.max()]
    assert n_vertices(ax) < 13_000


def test_ranks_are_histograms_of_scipys_ranks():
    axes = plot.ranks(TRACE, n_bins=10)
    for j, ax in enumerate(axes):
        ranks = stats.rankdata(DRAWS[..., j]).reshape(4, 100)
        expected = [np.histogram(own, np.linspace(0.5, 400.5, 11))[0] / 100 for own in ranks]
        assert_allclose(shares(ax), expected, atol=1e-12)


def test_equal_draws_share_their_ranks(ax):
    draws = np.array([[0, 0, 0, 1], [0, 1, 1, 1]]).repeat(5, axis=1)
    plot.ranks(Trace(draws), n_bins=4, ax=ax)
    assert_allclose(shares(ax), np.array([[3, 3, 1, 1], [1, 1, 3, 3]]) / 8)


def test_pairs_show_each_draw_once_with_divergences_apart():
    axes = plot.pairs(TRACE, ["beta[1]", "mu"])
    flat, failed = DRAWS.reshape(-1, 3)[:, [2, 0]], DRAWS[..., 2].ravel() > 2.2
    assert_array_equal(axes[1, 0].collections[0].get_offsets(), flat[~failed])
    assert_array_equal(drawn(axes[1, 0], "divergence").get_offsets(), flat[failed])
    counts, edges = np.histogram(flat[:, 1], 30)
    assert_array_equal(axes[1, 1].patches[0].get_data().values, counts)
    assert_allclose(axes[1, 1].patches[0].get_data().edges, edges)
    assert (axes[1, 0].get_xlabel(), axes[1, 0].get_ylabel()) == ("beta[1]", "mu")
    assert axes[1, 0].get_ylim() == axes[1, 1].get_xlim()
    assert not axes[0, 1].get_visible()


@pytest.mark.parametrize("function", [plot.traces, plot.ranks, plot.pairs])
def test_stuck_and_badly_scaled_values_are_drawn(function):
    draws = np.stack([1.7e9 + 1e-6 * DRAWS[..., 0], np.full((4, 100), 0.25)], axis=-1)
    axes = function(Trace(draws))
    axes.flat[0].figure.draw_without_rendering()
    if function is plot.pairs:
        assert [ax.patches[0].get_data().values.sum() for ax in axes.diagonal()] == [400, 400]
    else:
        assert axes[1].get_title("right") == "never moved"


def test_tick_labels_add_up_to_values_near_a_large_offset(ax):
    plot.traces(Trace(1.7e9 + 1e-3 * np.array([[-4.5, 0, 1, 4.5]])), ax=ax)
    labels = [float(label.get_text().replace("−", "-")) for label in ax.get_yticklabels()]
    offset = float(ax.yaxis.get_major_formatter().get_offset())
    assert_allclose(offset + np.array(labels), ax.get_yticks(), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: plot.traces(DRAWS), r"mcmc.Trace\(draws\)"),
        (lambda: plot.traces(TRACE, ["sigma"]), r"'sigma', which is not among \['mu', 'beta'\]"),
        (lambda: plot.traces(TRACE, ax=Figure().subplots(2)), "needs 3 axes"),
        (lambda: plot.ranks(Trace(DRAWS[:1])), "this trace has one"),
        (lambda: plot.pairs(Trace(np.tile(DRAWS, 4))), "1 to 10 values; got 12"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
