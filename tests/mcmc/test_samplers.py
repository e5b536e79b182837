import ctypes
import os
import pickle
import signal
import threading
from functools import partial

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import LowLevelCallable, stats
from scipy.optimize import Bounds

import bayescore
from bayescore import mcmc
from bayescore.mcmc import SamplingWarning, metropolis, nuts, parallel_tempering, slice_sampling
from densities import compiled
from oracles import peak_bytes

SAMPLERS = {
    "walk": metropolis,
    "componentwise": partial(metropolis, proposal="componentwise"),
    "fitted": partial(metropolis, proposal="fitted"),
    "slice": slice_sampling,
    "nuts": nuts,
    "nuts diagonal": partial(nuts, metric="diagonal"),
    "tempering": parallel_tempering,
}
each_sampler = pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
short_run = pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")
SHORT = {"n_draws": 60, "n_warmup": 120, "random_state": 1}


def normal(x):
    return -(x[..., 0] * x[..., 0] + x[..., -1] * x[..., -1]) / 2


NORMAL = compiled(lambda x: -(x[0] * x[0] + x[-1] * x[-1]) / 2)


def assert_moments(trace, mean, std):
    assert (np.abs(trace.mean() - mean) < 4 * trace.mcse()).all()
    squares = mcmc.Trace(((trace.draws - mean) / std) ** 2)
    assert (np.abs(squares.mean() - 1) < 4.5 * squares.mcse()).all()


MEAN, STD = np.array([1.7e9, 3e-8, -5e12, 0]), np.array([1, 1e-9, 1e10, 1e5])
RAW = compiled(lambda x: -np.sum(((x - MEAN) / STD) ** 2) / 2)


@each_sampler
def test_defaults_find_values_of_any_scale_from_far_away(sampler):
    start = MEAN if sampler is parallel_tempering else np.zeros(4)
    assert_moments(sampler(RAW, start, random_state=0), MEAN, STD)


@pytest.mark.parametrize("name", ["walk", "fitted", "slice", "nuts"])
def test_a_dense_proposal_learns_a_narrow_ridge(name):
    turn = np.geomspace(1, 1e3, 6)[:, None] * stats.ortho_group.rvs(6, random_state=0)
    trace = SAMPLERS[name](
        compiled(lambda x: -np.sum((turn @ x) ** 2) / 2), np.full(6, 5), random_state=0
    )
    assert_moments(mcmc.Trace(trace.draws @ turn.T), 0, 1)


BOUNDED = compiled(
    lambda x: 2 * np.log(x[0] - 1) - x[0] + x[1] + np.log(x[2] + 1) + 3 * np.log(3 - x[2])
)


@each_sampler
@pytest.mark.filterwarnings("ignore:.*divergence")
def test_bounds_keep_the_density(sampler):
    bounds = {"a": (1, None), "b": (None, 2), "c": (-1, 3)}
    trace = sampler(
        BOUNDED, [2, 0, 0], names=["a", "b", "c"], bounds=bounds, n_chains=16, random_state=0
    )
    share = stats.beta(2, 4, -1, 4)
    assert_moments(trace, [4, 1, share.mean()], [3**0.5, 1, share.std()])
    a, b, c = (trace[name] for name in "abc")
    expected = 2 * np.log(a - 1) - a + b + np.log(c + 1) + 3 * np.log(3 - c)
    assert_allclose(trace.stats["log_density"], expected, rtol=1e-12, atol=1e-12)


def test_the_users_own_proposal_works_in_the_users_values():
    def stretch(x, generator):
        step = generator.normal()
        return x * np.exp(step), step

    options = {"proposal": stretch, "bounds": (0, 50), "n_draws": 3000, "n_warmup": 50}
    trace = metropolis(lambda x: 2 * np.log(x) - x, 1.0, random_state=0, **options)
    assert_moments(trace, 3, 3**0.5)


@pytest.mark.parametrize("size", [1, 2])
def test_tempering_weighs_modes_that_are_far_apart(size):
    def mixture(x):
        narrow = np.log(0.7) + size * np.log(2.0) - 2 * np.sum((x - 30) ** 2)
        return np.logaddexp(np.log(0.3) - np.sum((x + 30) ** 2) / 2, narrow)

    trace = parallel_tempering(
        compiled(mixture), np.full(size, -30), n_draws=60_000, random_state=0
    )
    right = mcmc.Trace(trace.draws[..., 0] > 0)
    assert abs(right.mean()[0] - 0.7) < 4 * right.mcse()[0] < 0.04
    assert np.ptp(trace.info["swap_rate"]) < 0.25


@short_run
@each_sampler
def test_a_seed_fixes_the_draws_whatever_the_form_and_the_threads(sampler):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    run = partial(sampler, x0=[0.1, 0.2], **SHORT)
    draws = run(normal).draws
    assert_array_equal(run(normal, vectorized=True).draws, draws)
    assert_array_equal(run(normal, n_jobs=3).draws, draws)
    assert_array_equal(run(NORMAL, n_jobs=1).draws, run(NORMAL, n_jobs=3).draws)
    assert_array_equal(*(run(normal, random_state=np.random.default_rng(1)).draws for _ in "ab"))
    assert len(np.unique(draws[:, -1, 0])) == 4
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


@short_run
@each_sampler
@pytest.mark.parametrize("vectorized", [False, True])
def test_a_resumed_or_thinned_run_equals_an_unbroken_one(sampler, vectorized, tmp_path):
    run = partial(
        sampler, normal, [0.1, 0.2], bounds=[(-4, 9), None], vectorized=vectorized, **SHORT
    )
    whole, first = run(n_draws=20, thin=3), run(n_draws=7, thin=3)
    bayescore.save(first, tmp_path / "trace")
    for earlier in (
        first,
        first,
        bayescore.load(tmp_path / "trace"),
        pickle.loads(pickle.dumps(first)),
    ):
        joined = mcmc.resume(mcmc.resume(earlier, normal, n_draws=4), normal, n_draws=9)
        assert_array_equal(joined.draws, whole.draws)
        for name, values in whole.stats.items():
            assert_array_equal(joined.stats[name], values)
        for name, values in whole.info.items():
            assert_allclose(joined.info[name], values, rtol=1e-14)
    assert_array_equal(run().thinned(3).draws, whole.draws)
    with pytest.raises(ValueError, match="not the run's log density"):
        mcmc.resume(first, lambda x: 2 * normal(x), n_draws=5)


@short_run
def test_every_form_of_a_gradient_gives_the_same_draws():
    pointer = numba.types.CPointer(numba.float64)

    @numba.cfunc(numba.float64(numba.intc, pointer, pointer, numba.types.voidptr))
    def both(n, x, gradient, data):
        if numba.carray(gradient, 1).ctypes.data:
            gradient[0] = -2 * x[0]
        return -x[0] * x[0] * numba.carray(data, 1, np.float64)[0]

    @numba.cfunc(numba.void(numba.intc, pointer, pointer, numba.types.voidptr))
    def slope(n, x, gradient, data):
        gradient[0] = -2 * x[0]

    run, one = partial(nuts, x0=1.0, bounds=(0, 5), **SHORT), ctypes.c_double(1.0)
    expected = run(normal, gradient=lambda x: -2 * x)
    data = ctypes.cast(ctypes.pointer(one), ctypes.c_void_p)
    assert_array_equal(run(lambda x: (normal(x), -2 * x), gradient=True).draws, expected.draws)
    assert_array_equal(run(LowLevelCallable(both.ctypes, data)).draws, expected.draws)
    assert_array_equal(run(NORMAL, gradient=LowLevelCallable(slope.ctypes)).draws, expected.draws)
    with pytest.raises(ValueError, match="had a gradient"):
        mcmc.resume(expected, normal, n_draws=1)
    with pytest.warns(SamplingWarning, match="gradient does not match"):
        run(normal, gradient=lambda x: 2 * x, max_depth=2)


@short_run
def test_the_function_may_keep_or_change_its_argument():
    kept = []

    def hoarder(x):
        kept.append((x[:1], x[0]))
        return normal(x)

    def vandal(x):
        value, x[:] = normal(x), np.nan
        return value

    assert_array_equal(
        metropolis(hoarder, [0, 0], **SHORT).draws, metropolis(vandal, [0, 0], **SHORT).draws
    )
    assert all(view[0] == value for view, value in kept)


@each_sampler
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_exception_reaches_the_user_intact(sampler, n_jobs):
    error, calls = KeyError("mine"), iter(range(10**9))

    def failing(x):
        if next(calls) == 3000:
            raise error
        return normal(x)

    with pytest.raises(KeyError) as caught:
        sampler(failing, [0.0], n_draws=10**6, n_jobs=n_jobs)
    assert caught.value is error
    assert caught.traceback[-1].name == "failing"


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_interrupt_ends_a_native_run(n_jobs):
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        metropolis(NORMAL, [0.0], thin=10**8, n_jobs=n_jobs)


@each_sampler
def test_a_start_outside_the_support_is_named(sampler):
    starts = -5 + 0.01 * np.random.default_rng(0).normal(size=(8, 1))
    with pytest.raises(ValueError, match=r"chain 0, \[-4.9987\d+\], has log density -inf"):
        sampler(lambda x: -x if x > 0 else -np.inf, starts)


@short_run
@each_sampler
def test_no_draw_has_zero_density(sampler):
    assert sampler(lambda x: -x if x > 0 else -np.inf, 0.01, **SHORT).draws.min() > 0


@each_sampler
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_density_of_nan_or_infinity_is_never_accepted(sampler, value):
    run = partial(
        sampler, lambda x: value if x > 2 else -x * x / 2, 0.1, n_draws=500, random_state=0
    )
    if getattr(sampler, "func", sampler) is nuts and np.isnan(value):
        with pytest.warns(SamplingWarning, match="divergence"):
            assert run().draws.max() <= 2
    else:
        with pytest.raises(ValueError, match=rf"returned {value} at \[\d"):
            run()


def test_trouble_warns_without_being_asked():
    two_modes = compiled(lambda x: -((abs(x[0]) - 300) ** 2) / 2)
    with pytest.warns(SamplingWarning, match="not mixed: R-hat is"):
        metropolis(two_modes, [[-300], [300]], random_state=0)
    with pytest.warns(SamplingWarning, match="never moved"):
        metropolis(lambda x: 0.0 if x == 1 else -np.inf, 1.0, scale=1, n_warmup=0, n_draws=99)
    funnel = compiled(lambda x: -(x[0] ** 2) / 18 - np.sum(x[1:] ** 2) / 2 * np.exp(-x[0]) - x[0])
    with pytest.warns(SamplingWarning, match="divergence"):
        nuts(funnel, np.ones(3), random_state=0)
    with pytest.warns(SamplingWarning, match="reached max_depth"):
        nuts(NORMAL, [0, 0], n_warmup=0, step_size=1e-3, max_depth=2)


def test_memory_is_the_kept_draws(capsys):
    run = partial(metropolis, NORMAL, [0, 0], n_jobs=1, verbose=True)
    assert peak_bytes(lambda: run(n_draws=100_000, thin=5)) < 4 * 100_000 * 3 * 8 + 1.5e6
    assert "2020000/2020000" in capsys.readouterr().err
    with pytest.raises(MemoryError, match="raise thin"):
        run(n_draws=10**12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metropolis(normal), "x0 is needed"),
        (lambda: metropolis(normal, [[0], [1]], n_chains=3), "each of the 3 chains"),
        (lambda: metropolis(normal, [np.nan]), "x0 has NaN"),
        (lambda: metropolis(normal, 0, random_state="1"), "random_state"),
        (lambda: metropolis(normal, 0, n_draws=0), "n_draws must be"),
        (lambda: metropolis(normal, 0, scale=-1), "scale must be"),
        (
            lambda: metropolis(normal, 0, bounds=(0, 1)),
            r"x\[0\] = 0.0, which is not strictly inside",
        ),
        (lambda: metropolis(normal, 0, bounds=(1, -1)), "low < high"),
        (lambda: metropolis(normal, [0, 0], bounds=[(0, 1)] * 3), "a pair for each of 2"),
        (lambda: metropolis(normal, 0, bounds={"y": (0, 1)}), "not among the names"),
        (lambda: metropolis(normal, [0, 0], names=["a"]), "names cover 1 values"),
        (lambda: metropolis(normal, [1, 3], bounds=([0, 2], [5, 9])), "lows and the highs"),
        (lambda: metropolis(normal, 0, proposal="gibbs"), "proposal"),
        (lambda: metropolis(normal, 0, proposal=lambda x, g: x), "must return a new point"),
        (lambda: metropolis(lambda x: -x * x, [0, 0]), r"one number here; got shape \(2,\)"),
        (lambda: metropolis(lambda x: None, 0), "one number here; got None"),
        (lambda: metropolis(lambda x: 0.0, 0, vectorized=True), "must return 4 numbers"),
        (lambda: nuts(normal, [0, 0], gradient=lambda x: 1.0), "gradient must return 2 numbers"),
        (lambda: nuts(normal, 0, gradient=True), r"must return \(value, gradient\)"),
        (lambda: nuts(normal, 0, gradient=NORMAL), "gradient must have a signature"),
        (lambda: nuts(normal, 0, target_acceptance=1), "under 1"),
        (lambda: parallel_tempering(normal, 0, n_temperatures=1), "at least 2"),
        (
            lambda: mcmc.resume(mcmc.Trace(np.ones((2, 5))), normal, n_draws=1),
            "as a sampler returned",
        ),
    ],
)
def test_bad_input_gets_a_clear_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_bounds_add_to_a_targets_own_and_random_starts_keep_to_them():
    target = mcmc.Target(
        NORMAL, lambda x: 0.0, lambda g, n: g.normal(size=(n, 2)), bounds=[None, (0, None)]
    )
    trace = slice_sampling(target, bounds=Bounds([0, -9], [np.inf, 9]), random_state=0)
    assert_moments(trace, stats.halfnorm.mean(), stats.halfnorm.std())


def test_what_the_transform_cannot_resolve_is_reported():
    with pytest.warns(SamplingWarning, match="too far away"):
        metropolis(
            compiled(lambda x: -((x[0] * 1e6) ** 2) / 2), 0, bounds=(-1e10, 1e10), random_state=0
        )
    with pytest.warns(SamplingWarning, match="within rounding of a bound"):
        metropolis(compiled(lambda x: -0.95 * np.log(1 - x[0])), 0.5, bounds=(0, 1), random_state=0)
