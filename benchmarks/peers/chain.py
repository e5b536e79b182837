"""The chain passes beside hmmlearn's compiled ones, with the emissions given to both."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from bayescore.inference import chain
from peers.measure import race, report
from suite.chain import N_ROWS, generate

LENGTHS = np.full(20, N_ROWS // 20)


def _compare(n_states, repeats):
    from hmmlearn import _hmmc

    start, matrix, table = model = generate(n_states)

    def their_forward_backward():
        # What hmmlearn's fit does for each sequence with implementation="scaling".
        total, counts, posteriors = 0.0, 0.0, []
        for rows in np.split(table, 20):
            likelihoods = np.exp(rows)
            value, ahead, scaling = _hmmc.forward_scaling(start, matrix, likelihoods)
            behind = _hmmc.backward_scaling(start, matrix, likelihoods, scaling)
            counts += _hmmc.compute_scaling_xi_sum(ahead, matrix, behind, likelihoods)
            joint = ahead * behind
            posteriors.append(joint / joint.sum(axis=1, keepdims=True))
            total += value
        return total, posteriors, counts

    seconds, results = race(
        {
            "bayescore": lambda: chain.forward_backward(*model, lengths=LENGTHS, n_jobs=1),
            "hmmlearn": their_forward_backward,
        },
        repeats,
    )
    ours, (total, posteriors, counts) = results.values()
    assert_allclose(ours.log_likelihood, total, rtol=1e-9)
    assert_allclose(ours.probabilities, np.vstack(posteriors), rtol=1e-9)
    assert_allclose(ours.transition_counts, counts, rtol=1e-9)
    report(f"forward-backward, {n_states} states", seconds)

    seconds, results = race(
        {
            "bayescore": lambda: chain.viterbi(*model, lengths=LENGTHS, n_jobs=1),
            "hmmlearn": lambda: [
                _hmmc.viterbi(start, matrix, rows) for rows in np.split(table, 20)
            ],
        },
        repeats,
    )
    paths = np.concatenate([path for _, path in results["hmmlearn"]])
    assert_array_equal(results["bayescore"].states, paths)
    report(f"Viterbi, {n_states} states", seconds)


def passes(repeats):
    """Forward-backward and Viterbi on 20 sequences of 10,000 steps."""
    for n_states in (4, 16, 64):
        _compare(n_states, repeats)


WORKLOADS = [passes]
