import sys

import numpy as np
import pytest
from arviz_stats.base import array_stats as peer
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from bayescore.mcmc import SamplingWarning, Trace, nuts


@pytest.mark.parametrize("shape", [(4, 1000), (2, 501), (3, 9), (8, 40), (2, 4)])
@pytest.mark.parametrize("memory", [-0.6, 0.0, 0.7, 0.995])
def test_diagnostics_equal_arviz(shape, memory):
    generator = np.random.default_rng(0)
    plain = lfilter([1], [1, -memory], generator.normal(size=shape))
    columns = [plain, np.exp(plain), np.round(2 * plain), plain + np.arange(shape[0])[:, None]]
    trace = Trace(np.dstack(columns))
    assert_allclose(trace.rhat(), peer.rhat(np.array(columns)), rtol=1e-10)
    assert_allclose(trace.mcse(), peer.mcse(np.array(columns)), rtol=1e-10)
    for kind, prob in [("bulk", None), ("mean", None), ("tail", (0.05, 0.95))]:
        assert_allclose(
            trace.ess(kind), peer.ess(np.array(columns), method=kind, prob=prob), rtol=1e-10
        )


def test_diagnostics_do_not_depend_on_units():
    draws = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=(4, 500)))
    trace = Trace(np.dstack([draws, 1e-200 * draws, 1e200 * draws, draws + 1.7e9]))
    assert_allclose(trace.mcse() / [1, 1e-200, 1e200, 1], trace.mcse()[0], rtol=1e-6)


def test_stuck_chains_have_no_effective_size():
    draws = np.full((4, 1000), 0.1)
    with pytest.warns(SamplingWarning, match="never moved"):
        assert np.isnan([Trace(draws).ess(), Trace(draws).rhat(), Trace(draws).mcse()]).all()
    with pytest.warns(SamplingWarning, match="never moved"):
        assert Trace(draws + np.arange(4)[:, None]).rhat() == np.inf
    draws[1:] = np.random.default_rng(0).normal(size=(3, 1000))
    assert "Chain 0 is stuck" in repr(Trace(draws).summary())


def test_names_shapes_and_the_summary():
    draws = np.random.default_rng(0).normal(size=(4, 500, 5)) + np.array([1.7e9, 0, 1, 2, 3])
    trace = Trace(draws, {"t": (), "w": (2, 2)})
    assert trace.names == ["t", "w[0, 0]", "w[0, 1]", "w[1, 0]", "w[1, 1]"]
    assert_array_equal(trace["w"][:, :, 1, 0], draws[..., 3])
    assert_array_equal(trace["w[1, 0]"], draws[..., 3])
    assert_allclose(trace.interval(0.9), np.quantile(draws, [0.05, 0.95], axis=(0, 1)))
    assert_array_equal(trace.thinned(3, discard=10).draws, draws[:, 12::3])
    summary = trace.summary()
    assert_allclose(summary["std"], draws.std(axis=(0, 1), ddof=1), rtol=1e-6)
    heading, first, *_ = (line.split() for line in str(summary).splitlines())
    assert heading == ["mean", "std", "2.5%", "97.5%", "mcse", "ess_bulk", "ess_tail", "rhat"]
    assert abs(float(first[1]) - draws[..., 0].mean()) < 0.01
    with pytest.raises(KeyError, match="not among"):
        trace["v"]
    with pytest.raises(ValueError, match="nan at chain 0, draw 1"):
        Trace([[0, np.nan]])


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_export_to_arviz(monkeypatch):
    import arviz

    names = {"a": (), "b": 2}
    trace = nuts(lambda x: (-x @ x / 2, -x), np.ones(3), gradient=True, names=names, random_state=0)
    data = trace.to_arviz()
    assert_array_equal(data.posterior["b"], trace["b"])
    assert_array_equal(data.sample_stats["diverging"], trace.stats["diverging"])
    assert_allclose(arviz.rhat(data)["b"], trace.rhat()[1:])
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ImportError, match="pip install"):
        trace.to_arviz()


@pytest.mark.parametrize("fault", ["shifted", "wider", "slow"])
def test_one_bad_value_among_thousands_is_found(fault):
    draws = np.random.default_rng(0).standard_cauchy((4, 500, 2000))
    assert not Trace(draws).problems()
    if fault == "slow":
        draws[:, :, 1234] = draws[:, :25, 1234].repeat(20, axis=1)
    else:
        draws[0, :, 1234] = draws[0, :, 1234] + 2 if fault == "shifted" else draws[0, :, 1234] * 5
    assert "x[1234]" in Trace(draws).problems()[0]


def test_select_keeps_the_named_variables():
    trace = Trace(np.random.default_rng(0).normal(size=(2, 50, 6)), {"a": 2, "b": (), "c": 3})
    chosen = trace.select("c", "a")
    assert list(chosen) == ["c", "a"]
    assert np.array_equal(chosen.draws, trace.draws[:, :, [3, 4, 5, 0, 1]])
    with pytest.raises(KeyError, match="'d'"):
        trace.select("d")


def test_a_summary_becomes_a_frame_with_a_row_for_each_name():
    draws = np.random.default_rng(0).normal(size=(4, 100, 2))
    frame = (trace := Trace(draws)).summary().to_frame()
    assert list(frame.index) == list(trace.names)
    assert_allclose(frame["mean"], draws.mean(axis=(0, 1)))
