"""Hidden Markov models beside hmmlearn, dynamax and pylibhmm."""

import time
from functools import partial

import numpy as np
from numpy.testing import assert_allclose

from peers import hmm_libraries
from peers.measure import memory, one_core, race, report
from suite.hmm import CLASSES, LENGTHS, baum_welch, generate, long_sequence

# A fit's checks, fingerprint and closing pass are timed too, and shared among these iterations.
ITERATIONS = {4: 10, 16: 10, 64: 3}
PEERS = hmm_libraries.hmmlearn, hmm_libraries.dynamax, hmm_libraries.pylibhmm


def _ours(kind, parameters, X, lengths, n_iter, n_jobs=1):
    model = CLASSES[kind].from_parameters(**parameters, n_jobs=n_jobs)
    return (
        lambda: baum_welch(kind, parameters, X, lengths, n_iter, n_jobs).transmat_,
        lambda: model.predict(X, lengths=lengths),
    )


def _compare(kind, n_states, lengths, n_iter, repeats, peers=PEERS):
    parameters, X = generate(kind, n_states, lengths.sum())
    work = kind, parameters, X, lengths, n_iter
    contestants = {"bayescore": _ours(*work)}
    for peer in peers:
        try:
            contestants[peer.__name__] = peer(*work)
        except ImportError:
            print(f"{peer.__name__} is not installed")
    label = f"{kind}, {n_states} states"
    seconds, results = race({name: pair[0] for name, pair in contestants.items()}, repeats)
    for name, matrix in results.items():
        # dynamax's Gaussian step has a weak prior that cannot be switched off.
        assert_allclose(matrix, results["bayescore"], atol=1e-3 if name == "dynamax" else 1e-7)
    report(f"Baum-Welch iteration, {label}", {name: s / n_iter for name, s in seconds.items()})
    seconds, results = race({name: pair[1] for name, pair in contestants.items()}, 3 * repeats)
    for path in results.values():
        # Runs of symbols give exact ties, which rounding breaks either way.
        assert np.mean(path != results["bayescore"]) <= (0 if kind == "Gaussian" else 0.02)
    report(f"Viterbi, {label}", seconds)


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
                lengths = np.full(count, 10_000)
                work = kind, *generate(kind, n_states, lengths.sum()), lengths, ITERATIONS[n_states]
                fits = {"two": _ours(*work, n_jobs=2)[0], "one": _ours(*work)[0]}
                seconds, results = race(fits, 3 * repeats if count == 20 else repeats)
                assert np.array_equal(*results.values())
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
