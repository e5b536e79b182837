"""The samplers beside BlackJAX, a Numba loop and emcee, on logistic regression."""

from functools import partial

import numpy as np

from bayescore import evidence, mcmc
from peers.measure import matrix_product_rate, one_core, one_thread_jax, race, report
from suite.mcmc import PRIOR_VARIANCE, pima

N_CHAINS = 4


def _problem():
    """Each timed run makes its own target, as an old one would have its ceiling ready."""
    X, y = pima()
    target = partial(mcmc.targets.GLM, X, y, prior_variance=PRIOR_VARIANCE)
    return X * (2 * y - 1)[:, None], target, evidence.laplace(target())


def _check(results):
    ours = results["bayescore"]
    for trace in results.values():
        assert (np.abs(trace.mean() - ours.mean()) < 5 * np.hypot(trace.mcse(), ours.mcse())).all()


def _traces(results):
    return {n: r if isinstance(r, mcmc.Trace) else mcmc.Trace(r) for n, r in results.items()}


def _jax_density(jax, signed):
    return lambda b: jax.nn.log_sigmoid(signed @ b).sum() - b @ b / (2 * PRIOR_VARIANCE)


def _blackjax_walk(signed, start, root, n_steps):
    jax = one_thread_jax()
    import blackjax

    walk = blackjax.normal_random_walk(_jax_density(jax, signed), jax.numpy.asarray(root))

    def step(state, key):
        state, _ = walk.step(key, state)
        return state, state.position

    def chain(key):
        return jax.lax.scan(step, walk.init(start), jax.random.split(key, n_steps))[1]

    keys, run = jax.random.split(jax.random.key(0), N_CHAINS), jax.jit(jax.vmap(chain))
    run = run.lower(keys).compile()
    return lambda: np.asarray(run(keys))


def _numba_walk(signed, start, root, n_steps):
    import numba

    @numba.njit(fastmath=True)
    def chains(n_steps, generator):
        draws = np.empty((N_CHAINS, n_steps, len(start)))
        for chain in range(N_CHAINS):
            point, height = start.copy(), -1e300
            for step in range(n_steps):
                trial = point + root @ generator.standard_normal(len(start))
                value = -trial @ trial / (2 * PRIOR_VARIANCE)
                for margin in signed @ trial:
                    value -= np.log(1 + np.exp(-margin))
                if value - height > -generator.standard_exponential():
                    point, height = trial, value
                draws[chain, step] = point
        return draws

    chains(1, np.random.default_rng(0))
    return lambda: chains(n_steps, np.random.default_rng(0))


def steps(repeats):
    """4 chains of 50,000 Metropolis steps. The peers are given the tuned proposal."""
    signed, target, peak = _problem()
    given = signed, peak.mode, np.linalg.cholesky(peak.covariance) * 2.38 / np.sqrt(8), 50_000
    options = {"n_warmup": 5000, "n_draws": 45_000, "random_state": 0, "n_jobs": 1}
    with one_core():
        contestants = {"BlackJAX": _blackjax_walk(*given), "Numba": _numba_walk(*given)}
        ours = {"bayescore": lambda: mcmc.metropolis(target(), peak.mode, **options)}
        seconds, results = race(ours | contestants, repeats)
    _check(_traces(results))
    report("Metropolis step", {name: value / 200_000 for name, value in seconds.items()})
    _report_share(*signed.shape, results["bayescore"], options["n_warmup"], seconds["bayescore"])


def _report_share(n_rows, size, trace, n_warmup, seconds):
    """Only warm-up and the accepted moves are sure to pass over the rows, so this is a floor."""
    n_chains, n_draws, _ = trace.draws.shape
    passes = n_chains * (n_warmup + n_draws * trace.info["acceptance_rate"].mean())
    each_pass = n_rows * (2 * size + 20)  # a predictor, and a factor of the product
    each_step = 4 * size**2 + size**3 / 3  # the proposal, and the ceiling
    rate = (passes * each_pass + n_chains * (n_warmup + n_draws) * each_step) / seconds
    print(f"  {rate / 1e9:.1f} GFLOP/s, {rate / matrix_product_rate():.0%} of a matrix product's")


def _blackjax_nuts(signed, start, diagonal):
    jax = one_thread_jax()
    import blackjax

    density = _jax_density(jax, signed)

    def chain(key):
        first, second = jax.random.split(key)
        warm_up = blackjax.window_adaptation(
            blackjax.nuts, density, is_mass_matrix_diagonal=diagonal
        )
        (state, tuned), _ = warm_up.run(first, start, num_steps=1000)
        kernel = blackjax.nuts(density, **tuned)

        def step(state, key):
            state, _ = kernel.step(key, state)
            return state, state.position

        return jax.lax.scan(step, state, jax.random.split(second, 2000))[1]

    keys = jax.random.split(jax.random.key(0), N_CHAINS)
    run = jax.jit(chain).lower(keys[0]).compile()
    return lambda: np.array([run(key) for key in keys])


def _emcee(density, start, n_steps, **options):
    import emcee

    sampler = emcee.EnsembleSampler(32, len(start), density, **options)
    points = start + 0.1 * np.random.default_rng(0).normal(size=(32, len(start)))
    sampler.run_mcmc(
        emcee.State(points, random_state=np.random.RandomState(0).get_state()), n_steps
    )
    return sampler.get_chain(discard=n_steps // 5).transpose(1, 0, 2)


def ess(repeats):
    """The smallest bulk ESS a second, warm-up included. NUTS takes 1,000 + 2,000 steps a chain."""
    import emcee

    signed, target, peak = _problem()

    def density(B):
        return -np.log1p(np.exp(-B @ signed.T)).sum(axis=1) - np.vecdot(B, B) / (2 * PRIOR_VARIANCE)

    options = {"random_state": 0, "n_jobs": 1}
    with one_core():
        contestants = {
            "bayescore": lambda: mcmc.metropolis(target(), peak.mode, proposal="fitted", **options),
            "our NUTS": lambda: mcmc.nuts(target(), peak.mode, n_draws=2000, **options),
            "BlackJAX dense": _blackjax_nuts(signed, peak.mode, False),
            "BlackJAX diagonal": _blackjax_nuts(signed, peak.mode, True),
            "emcee": lambda: _emcee(
                density, peak.mode, 4000, vectorize=True, moves=emcee.moves.DEMove()
            ),
        }
        seconds, results = race(contestants, repeats)
    _check(traces := _traces(results))
    costs = {name: seconds[name] / traces[name].ess().min() for name in traces}
    nuts = costs.pop("our NUTS")
    report("An effective draw, fitted proposal", costs)
    report("An effective draw, NUTS", costs | {"bayescore": nuts})


def overhead(repeats):
    """The time of a step around a Python function, less that of the function itself."""

    def density(x):
        return -0.5 * x.dot(x)

    start, n_calls = np.zeros(8), 160_000
    options = {"n_warmup": 5000, "n_draws": 35_000, "random_state": 0}

    def alone():
        for _ in range(n_calls):
            density(start)

    contestants = {
        "bayescore": lambda: mcmc.metropolis(density, start, **options),
        "emcee": lambda: _emcee(density, start, n_calls // 32),
        "function": alone,
    }
    seconds, _ = race(contestants, repeats)
    function = seconds.pop("function")
    report("Own cost a step", {name: (s - function) / n_calls for name, s in seconds.items()})


def threads(repeats):
    """Four chains on two threads, beside one."""
    _, target, _ = _problem()
    for sampler, n_draws in [(mcmc.metropolis, 200_000), (mcmc.nuts, 20_000)]:
        runs = {
            name: lambda n=n, f=sampler, d=n_draws: (
                f(target(), n_draws=d, random_state=0, n_jobs=n).draws
            )
            for name, n in [("two", 2), ("one", 1)]
        }
        seconds, results = race(runs, repeats)
        assert np.array_equal(*results.values())
        report(f"{sampler.__name__}, {n_draws:,} draws a chain", seconds, "two")


WORKLOADS = [steps, ess, overhead, threads]
