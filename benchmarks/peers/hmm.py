"""Hidden Markov models beside hmmlearn, dynamax and pylibhmm."""

import time
from functools import partial

import numpy as np
from numpy.testing import assert_allclose

from peers import hmm_libraries
from peers.measure import matrix_product_rate, memory, memory_bandwidth, one_core, race, report
from suite.hmm import CLASSES, LENGTHS, baum_welch, generate, long_sequence

# A fit's checks, fingerprint and closing pass are timed too, and shared among these iterations.
ITERATIONS = {4: 10, 16: 10, 64: 3}
PEERS = hmm_libraries.hmmlearn, hmm_libraries.dynamax, hmm_libraries.pylibhmm


def _ours(kind, parameters, X, lengths, n_jobs=1):
    model = CLASSES[kind].from_parameters(**parameters, n_jobs=n_jobs)
    return (
        lambda n_iter: baum_welch(kind, parameters, X, lengths, n_iter, n_jobs).transmat_,
        lambda: model.predict(X, lengths=lengths),
    )


def _finalists(seconds):
    """Ours, the fastest peer in a trial, and any other that noise could have put behind it."""
    least = min(value for name, value in seconds.items() if name != "bayescore")
    return [name for name, value in seconds.items() if name == "bayescore" or value <= 2 * least]


def _within(budget, seconds, repeats):
    """Fewer repeats, but at least three, of a round that takes ``seconds``."""
    return min(repeats, max(int(budget / seconds), 3))


def _report_limit(seconds, flops, n_bytes):
    bounds = {
        "the matrix-product rate": flops / matrix_product_rate(),
        "memory bandwidth": n_bytes / memory_bandwidth(),
    }
    binding = max(bounds, key=bounds.get)
    print(f"  {bounds[binding] / seconds:.0%} of the machine's limit, which is {binding}")


def _race_fits(label, fits, n_iter, repeats):
    def run(names, count, repeats):
        seconds, results = race({name: partial(fits[name], count) for name in names}, repeats)
        for name, matrix in results.items():
            # dynamax's Gaussian step has a weak prior that cannot be switched off.
            assert_allclose(matrix, results["bayescore"], atol=1e-3 if name == "dynamax" else 1e-7)
        return {name: value / count for name, value in seconds.items()}

    names = _finalists(trial := run(fits, 1, 1))
    seconds = run(names, n_iter, _within(8, n_iter * sum(map(trial.get, names)), repeats))
    report(f"Baum-Welch iteration, {label}", seconds)
    return seconds["bayescore"]


def _race_paths(label, decoders, repeats, differing):
    trial, results = race(decoders, 1)
    for path in results.values():
        assert np.mean(path != results["bayescore"]) <= differing
    names = _finalists(trial)
    repeats = _within(2, sum(map(trial.get, names)), 3 * repeats)
    seconds, _ = race({name: decoders[name] for name in names}, repeats)
    report(f"Viterbi, {label}", seconds)
    return seconds["bayescore"]


def _compare(kind, n_states, lengths, n_iter, repeats, peers=PEERS):
    parameters, X = generate(kind, n_states, lengths.sum())
    fits, decoders, label = {}, {}, f"{kind}, {n_states} states"
    for name, library in [("bayescore", _ours), *((peer.__name__, peer) for peer in peers)]:
        try:
            fits[name], decoders[name] = library(kind, parameters, X, lengths)
        except ImportError:
            print(f"{name} is not installed")
    # The textbook's counts: 2 K² for each product with the transitions, of which Baum-Welch has
    # three, and for each Gaussian cell 4 for its density and 5 for its moments. exp is not counted.
    steps, cells = 2 * n_states**2 * len(X), n_states * X.size * (kind == "Gaussian")
    _report_limit(_race_fits(label, fits, n_iter, repeats), 3 * steps + 9 * cells, X.nbytes)
    # Runs of symbols give exact ties, which rounding breaks either way.
    seconds = _race_paths(label, decoders, repeats, 0 if kind == "Gaussian" else 0.02)
    _report_limit(seconds, steps + 4 * cells, X.nbytes + 8 * len(X))


def states(repeats):
    """Baum-Welch and Viterbi on 20 sequences of 10,000 steps."""
    with one_core():
        for n_states, n_iter in ITERATIONS.items():
            for kind in CLASSES:
                _compare(kind, n_states, LENGTHS, n_iter, repeats)


def short_sequences(repeats):
    """The same on 100,000 sequences of 20 steps."""
    with one_core():
        for kind in CLASSES:
            _compare(kind, 4, np.full(100_000, 20), 3, repeats, PEERS[1:])


def threads(repeats):
    """Two threads beside one, on 20 sequences of 10,000 steps and on 200."""
    for count, sizes in [(20, ITERATIONS), (200, [4, 16])]:
        for n_states in sizes:
            for kind in CLASSES:
                lengths, n_iter = np.full(count, 10_000), ITERATIONS[n_states]
                work = kind, *generate(kind, n_states, lengths.sum()), lengths
                fits = {
                    "two": partial(_ours(*work, n_jobs=2)[0], n_iter),
                    "one": partial(_ours(*work)[0], n_iter),
                }
                trial, results = race(fits, 1)
                assert np.array_equal(*results.values())
                seconds, _ = race(fits, _within(2, sum(trial.values()), 3 * repeats))
                report(f"{count} sequences, {kind}, {n_states} states", seconds, "two")


def _long_fit(n_iter):
    return partial(baum_welch, "categorical", *long_sequence(), None, n_iter)


def long(repeats):
    """Time and memory on one sequence of 10⁸ symbols, with 4 states."""
    fit, start = _long_fit(3), time.perf_counter()
    fit()
    print(f"Baum-Welch iteration, 1e8 symbols: {(time.perf_counter() - start) / 3:.2f} s")
    print(f"  memory beside the 100 MB of symbols: {memory(_long_fit, 1)[0] / 1e6:.0f} MB")


WORKLOADS = [states, short_sequences, threads, long]
