"""A sampler's step may call a compiled density thousands of times, and must not outlast Ctrl-C."""

import signal
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

from bayescore._native import density, glm, nuts


class LongStep:
    """One trajectory of 4,095 gradients, which is too short to turn, over 200,000 rows."""

    def __init__(self):
        X, ones = np.random.default_rng(0).normal(size=(200_000, 4)), np.ones(200_000)
        rows, far = glm.Likelihood(X, ones, 0 * ones, ones, "probit", 0.0), np.full(4, np.inf)
        function = density.Function("f", rows.capsule, 4, False, False, rows)
        self.density = density.Density(None, function, None, -far, far, True)
        self.draws = np.full((1, 4), np.nan)

    def __call__(self):
        start = np.zeros(4), np.ones((1, 4)), np.full(4, 1e-12)
        chain = nuts.Nuts(self.density, np.random.default_rng(0), *start)
        chain.run(0, 1, 1, 12, 0.0, self.draws, None, np.zeros((6, 1)))


def test_an_interrupt_ends_a_step_before_it_draws():
    step = LongStep()
    timer = threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            step()
    finally:
        timer.cancel()
    assert np.isnan(step.draws).all()


def test_a_poll_ends_a_step_on_a_spare_thread():
    step, polls = LongStep(), []

    def poll():
        polls.append(True)
        if len(polls) == 3:
            raise CancelledError

    step.density.set_poll(poll)
    with ThreadPoolExecutor(1) as pool, pytest.raises(CancelledError):
        pool.submit(step).result()
    assert np.isnan(step.draws).all()
