import mpmath
import numpy as np

from bayescore.distributions._counts import log_rising


def test_the_log_rising_factorial_keeps_its_digits_at_any_size():
    starts = np.array([1e-300, 1e-3, 1, 9e3, 1.1e4, 9e5, 2e6, 1e8, 1e12, 1e300])
    steps = np.array([0, 1e-310, 1e-20, 0.5, 3, 1e3, 1e6, 1e100])
    with mpmath.workdps(400):
        exact = [
            [float(mpmath.loggamma(mpmath.mpf(a) + n) - mpmath.loggamma(a)) for n in steps]
            for a in starts
        ]
    # The log gamma of 9,000 is known to 1.5e-11, and that of a larger start is never formed.
    np.testing.assert_allclose(log_rising(starts[:, None], steps), exact, rtol=2e-15, atol=5e-11)


def test_no_steps_from_zero_add_nothing():
    assert log_rising(np.zeros(1), np.zeros(1)) == 0
