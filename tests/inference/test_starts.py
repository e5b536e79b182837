import numpy as np

from bayescore.inference._starts import cluster, standardised


def test_units_do_not_tip_a_tie_between_seeds():
    """Either row of a remote pair lowers the sum of squares by just as much."""
    generator = np.random.default_rng(0)
    for seed in range(100):
        X = generator.normal(size=(30, 2))
        X[:2] += 8
        found = [
            cluster(standardised(X * units), 6, np.random.default_rng(seed))
            for units in ([1, 1], [1.3e-8, 1.7e8], [7.1, 0.3])
        ]
        np.testing.assert_array_equal(found[1:], [found[0]] * 2)
