import multiprocessing
import threading
import tracemalloc

import numpy as np
import pytest
from scipy.special import ellipk, expit, softmax

from bayescore.graphical import GridMRF, _grid_chains
from bayescore.mcmc import SamplingWarning
from grid_cases import assert_distributed, interrupted, random_grid, strong_chain, true_marginals

CHAINS = ["gibbs", "swendsen_wang"]
SMALL = {
    "ising": ((3, 3), None, "free"),
    "odd torus": ((3, 3), None, "periodic"),
    "mixed torus": ((3, 4), None, "periodic"),
    "column": ((6, 1), None, "free"),
    "pixel": ((1, 1), None, "free"),
    "two-label potts": ((2, 4), 2, "free"),
    "potts": ((2, 3), 4, "free"),
    "potts torus": ((3, 3), 3, "periodic"),
}


def draws(model, method, count=5000):
    """Thinned until they are as good as independent."""
    return model.sample(count, method=method, thin=30 if method == "gibbs" else 8, random_state=0)


def standard_errors_off(series, truth):
    means = series.reshape(25, -1, *series.shape[1:]).mean(axis=1)
    return np.abs(means.mean(axis=0) - truth) / (means.std(axis=0, ddof=1) / 5)


@pytest.mark.parametrize(
    ("case", "method"),
    [(c, m) for c in SMALL for m in [*CHAINS, "cftp"] if m != "cftp" or SMALL[c][1] in (None, 2)],
)
def test_draws_match_enumeration(case, method):
    model = random_grid(*SMALL[case])
    assert_distributed(draws(model, method), model)


@pytest.mark.parametrize("case", ["odd torus", "potts torus", "two-label potts"])
def test_gibbs_takes_repulsive_couplings(case):
    model = random_grid(*SMALL[case], least=-0.8)
    assert_distributed(draws(model, "gibbs"), model)


@pytest.mark.parametrize("boundary", ["free", "periodic"])
@pytest.mark.parametrize("width", [10, 11, 1031])
def test_shared_couplings_give_the_draws_of_one_for_each_edge(boundary, width):
    model = random_grid((5, width), boundary=boundary, least=-0.6, shared=True)
    cut = boundary == "free"
    each = tuple(map(np.full, [(5 - cut, width), (5, width - cut)], model.couplings))
    expected = GridMRF(model.fields, each, boundary=boundary).sample(
        20, method="gibbs", random_state=0
    )
    np.testing.assert_array_equal(model.sample(20, method="gibbs", random_state=0), expected)


@pytest.mark.parametrize("method", [*CHAINS, "cftp"])
@pytest.mark.parametrize("odds", [-9.0, -5.3, 0.004, 7.0])
def test_chances_finer_than_a_byte_are_exact(method, odds):
    model = GridMRF(odds / 2, shape=(500, 1000))
    labels, chance = model.sample(2, method=method, n_warmup=0, random_state=0), expit(odds)
    assert abs(labels.mean() - chance) < 4 * np.sqrt(chance * (1 - chance) / labels.size)


def test_bonds_rarer_than_one_in_256_are_made():
    # Only a bond to the fixed row above can move these pixels from even chances.
    fields = np.zeros((2, 100_000))
    fields[0] = np.inf
    labels = GridMRF(fields, (0.0019, 0)).sample(
        100, method="swendsen_wang", n_warmup=0, random_state=0
    )
    assert abs(labels[:, 1].mean() - expit(0.0038)) < 4 * 0.5 / np.sqrt(1e7)


@pytest.mark.parametrize("method", CHAINS)
def test_all_256_labels_are_drawn_by_their_fields(method):
    field = np.random.default_rng(0).normal(size=256)
    labels = GridMRF(field, shape=(211, 199)).sample(1, method=method, n_warmup=0, random_state=0)
    due = labels.size * softmax(field)
    assert np.abs((np.bincount(labels.ravel()) - due) / np.sqrt(due)).max() < 4.5


@pytest.mark.parametrize("method", [*CHAINS, "cftp"])
def test_infinite_fields_fix_ising_pixels(method):
    model = random_grid((3, 3))
    model.fields[0, :2] = np.inf, -np.inf
    assert_distributed(draws(model, method), model)


@pytest.mark.parametrize("method", CHAINS)
@pytest.mark.parametrize("n_labels", [2, 3])
def test_infinite_fields_fix_and_forbid_potts_labels(method, n_labels):
    model = random_grid((2, 3), n_labels)
    model.fields[0, 0, 1], model.fields[0, 1, 1], model.fields[1, 1, 0] = np.inf, -np.inf, -np.inf
    assert_distributed(draws(model, method), model)
    first = model.sample(1, method=method, n_warmup=0, x0=[[0, 1, 0], [0, 0, 0]], random_state=0)[0]
    assert np.isfinite(model.log_weight(first))


def test_coupling_from_the_past_is_not_biased_towards_early_meetings():
    # Here fresh numbers at each restart would be off by several standard errors.
    model = GridMRF(np.array([[1.0, -1.0]]), 2.0, n_jobs=1)
    assert_distributed(model.sample(15_000, method="cftp", random_state=0), model)


def test_coupling_from_the_past_raises_at_its_limit_and_a_higher_one_changes_no_draw():
    model = GridMRF(0, 0.35, shape=(16, 16), n_jobs=1)
    with pytest.raises(RuntimeError, match=r"undecided after 4 sweeps, and max_sweeps=5\."):
        model.sample(3, method="cftp", max_sweeps=5, random_state=0)
    np.testing.assert_array_equal(
        *(model.sample(3, method="cftp", max_sweeps=n, random_state=0) for n in (2048, 10**9))
    )


@pytest.mark.parametrize("method", CHAINS)
@pytest.mark.parametrize(("case", "n_chains"), [("odd torus", 4), ("potts", 2)])
def test_marginals_are_within_their_standard_errors(method, case, n_chains):
    model = random_grid(*SMALL[case])
    found = model.marginals(method=method, n_draws=2000, n_chains=n_chains, random_state=0)
    scores = (found.probabilities - true_marginals(model)) / found.standard_errors
    assert (found.method, found.converged) == (method, True)
    assert np.abs(scores).max() < 4.5


@pytest.mark.parametrize("n_chains", [4, 9])
def test_standard_errors_have_the_size_of_the_errors(n_chains):
    fields = np.random.default_rng(0).normal(0, 0.5, (2, 2000))
    found = GridMRF(fields, (1.0, 0)).marginals(
        method="gibbs", n_draws=500, n_chains=n_chains, random_state=0
    )
    truth = expit(2 * fields + np.log(np.cosh(fields[::-1] + 1) / np.cosh(fields[::-1] - 1)))
    ratio = np.mean((found.probabilities[..., 1] - truth) ** 2) / np.mean(found.standard_errors**2)
    assert 0.65 < ratio < 1.1  # The larger of two estimates errs on the safe side.


@pytest.mark.parametrize(("coupling", "last"), [(1, 0.5114011427), (400, 0.75), (1e100, 0.75)])
def test_clusters_take_strong_couplings(coupling, last):
    found = strong_chain(coupling).marginals(method="swendsen_wang", random_state=0)
    assert abs(found.probabilities[0, -1, 1] - last) < 4 * found.standard_errors[0, -1, 1] < 0.06


def test_single_site_methods_say_when_strong_couplings_defeat_them():
    with pytest.warns(SamplingWarning, match="swendsen_wang"):
        assert not strong_chain(400).marginals(method="gibbs", n_draws=50, random_state=0).converged
    with pytest.raises(RuntimeError, match="5 pixels undecided"):
        strong_chain(400).sample(method="cftp")


@pytest.mark.parametrize(("method", "count"), [("gibbs", 3000), ("swendsen_wang", 400)])
@pytest.mark.parametrize("coupling", [0.35, 0.5])
def test_energy_and_magnetisation_are_onsagers(method, count, coupling):
    model = GridMRF(0, coupling, shape=(95, 96), boundary="periodic")
    labels = model.sample(count, method=method, x0=np.ones((95, 96)), n_warmup=100, random_state=0)
    agree = sum((labels == np.roll(labels, 1, axis)).mean(axis=(1, 2)) for axis in (1, 2))
    sinh, tanh = np.sinh(2 * coupling), np.tanh(2 * coupling)
    elliptic = ellipk((2 * sinh / (1 + sinh**2)) ** 2)
    energy = -(1 + 2 / np.pi * (2 * tanh**2 - 1) * elliptic) / tanh
    assert standard_errors_off(2 - 2 * agree, energy) < 4
    spin = 2 * labels.mean(axis=(1, 2)) - 1
    if sinh > 1:
        assert standard_errors_off(np.abs(spin), (1 - sinh**-4) ** 0.125) < 4
    else:
        assert standard_errors_off(spin, 0) < 4


@pytest.mark.parametrize("case", ["odd torus", "potts torus"])
def test_a_grid_swept_in_bands_matches_enumeration(case, monkeypatch):
    monkeypatch.setattr(_grid_chains, "BAND", 3)
    model = random_grid(*SMALL[case], n_jobs=1)
    assert_distributed(model.sample(1500, method="gibbs", thin=12, random_state=0), model)


@pytest.mark.parametrize("method", [*CHAINS, "cftp"])
def test_a_seed_gives_the_same_bits_on_any_threads(method, monkeypatch):
    monkeypatch.setattr(_grid_chains, "BAND", 3000)
    one, three = (random_grid((15, 1000), None, "periodic", n_jobs=n) for n in (1, 3))
    options = {"method": method, "n_warmup": 10}
    first = one.sample(3, **options, random_state=1)
    np.testing.assert_array_equal(three.sample(3, **options, random_state=1), first)
    assert (one.sample(**options, random_state=2) != first[0]).any()
    if method in CHAINS:
        found = [
            m.marginals(method=method, n_draws=10, n_warmup=30, random_state=1)
            for m in (one, three)
        ]
        np.testing.assert_array_equal(found[0].probabilities, found[1].probabilities)


def threaded_answers():
    model = random_grid((40, 60), n_jobs=2)
    return model.fit(model.sample(30, random_state=0)).couplings_


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_matches_its_parent():
    expected = threaded_answers()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(threaded_answers).get(60) == expected


def test_gibbs_needs_two_bytes_a_pixel():
    model = GridMRF(np.zeros((1500, 1500)), 0.3)
    tracemalloc.start()
    model.sample(method="gibbs", n_warmup=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * 1500**2


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("method", [*CHAINS, "cftp"])
def test_ctrl_c_ends_an_endless_run(method, n_jobs):
    model = GridMRF(0, 5, shape=(64, 64), n_jobs=n_jobs)
    with interrupted():
        if method == "cftp":
            model.sample(2, method=method, max_sweeps=10**15)
        else:
            model.marginals(method=method, n_warmup=10**15)
    assert not [t for t in threading.enumerate() if t.name.startswith("bayescore")]


@pytest.mark.parametrize("method", ["swendsen_wang", "cftp"])
def test_methods_that_need_attraction_refuse_repulsion(method):
    with pytest.raises(ValueError, match=r"horizontal one is -0.1. Use method='gibbs'"):
        GridMRF(0, (1, -0.1), shape=(3, 3)).sample(method=method)


@pytest.mark.parametrize(
    ("case", "method"),
    [(((3, 3), 3), "exact"), (((20, 20), None), "cftp"), (((20, 20), 2), "cftp")],
)
def test_draws_are_exact_unless_a_chain_is_asked_for(case, method):
    model = random_grid(*case)
    expected = model.sample(2, method=method, random_state=0)
    np.testing.assert_array_equal(model.sample(2, random_state=0), expected)


@pytest.mark.parametrize(
    ("n_labels", "least", "message"),
    [(3, 0, "3 labels.*'swendsen_wang' or 'gibbs'"), (None, -1, "negative coupling.*='gibbs'")],
)
def test_without_an_exact_sampler_a_chain_must_be_named(n_labels, least, message):
    with pytest.raises(ValueError, match=message):
        random_grid((20, 20), n_labels, least=least).sample()


def test_stuck_chains_are_not_sent_to_a_method_that_would_refuse():
    with pytest.warns(SamplingWarning, match=r"n_draws \(now 50\)\.$"):
        strong_chain(-400).marginals(method="gibbs", n_draws=50, n_chains=12, random_state=0)


def test_coupling_from_the_past_refuses_three_labels():
    with pytest.raises(ValueError, match="two labels; got 3"):
        random_grid((2, 2), 3).sample(method="cftp")
