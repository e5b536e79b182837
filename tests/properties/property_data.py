"""Seeded data for each kind of model, as the keyword arguments of ``fit``.

Every value is a whole number below 2²⁴, so float32 and int32 hold it exactly. Real values are
thousands, which rounding to whole numbers leaves as good as continuous.
"""

import numpy as np

SPREAD = 2**14  # the size of a real value


def _whole(values):
    return np.round(values * SPREAD)


def _states(generator, n):
    """Two states, in runs of about ten rows."""
    return np.cumsum(generator.random(n) < 0.1) % 2


def _inputs(generator, n):
    X = generator.uniform(-2, 2, (n, 2))
    return X, np.sin(1.5 * X[:, 0]) + 0.5 * X[:, 1]


def _weighted(generator, **data):
    return data | {"sample_weight": generator.integers(1, 3, len(data["X"])).astype(float)}


def _in_sequences(**data):
    n = len(data["X"])
    return data | {"lengths": np.diff(np.linspace(0, n, 3 + n // 500).astype(int))}


def _with_gaps(generator, X):
    """The first column stays whole, so no row is empty."""
    X[:, 1:][generator.random(X[:, 1:].shape) < 0.1] = np.nan
    return X


def curve(generator, n):
    X, f = _inputs(generator, n)
    return _weighted(generator, X=_whole(X), y=_whole(f + 0.3 * generator.normal(size=n)))


def exposed_counts(generator, n):
    X, f = _inputs(generator, n)
    exposure = generator.integers(1, 4, n).astype(float)
    y = generator.poisson(exposure * np.exp(f)).astype(float)
    return _weighted(generator, X=_whole(X), y=y, exposure=exposure)


def two_classes(generator, n):
    X, f = _inputs(generator, n)
    return _weighted(generator, X=_whole(X), y=1.0 * (2 * f > generator.logistic(size=n)))


def three_classes(generator, n):
    X, f = _inputs(generator, n)
    y = np.digitize(2 * f + generator.logistic(size=n), [-1, 1]).astype(float)
    return _weighted(generator, X=_whole(X), y=y)


def few_labels(generator, n):
    data = two_classes(generator, n)
    data["y"][::3] = -1
    return data


def _clusters(generator, n):
    return _whole(generator.normal(size=(n, 2)) + np.outer(_states(generator, n), [5, -4]))


def clusters(generator, n):
    return _weighted(generator, X=_with_gaps(generator, _clusters(generator, n)))


def _factors(generator, n):
    noise = 0.5 * generator.normal(size=(n, 4))
    return np.outer(generator.normal(size=n), [1.0, -0.8, 0.6, 1.2]) + noise


def factors(generator, n):
    return _weighted(generator, X=_whole(_factors(generator, n)))


def gappy_factors(generator, n):
    return _weighted(generator, X=_with_gaps(generator, _whole(_factors(generator, n))))


def clustered_factors(generator, n):
    X = _factors(generator, n) + np.outer(_states(generator, n), [6, 6, -6, 0])
    return _weighted(generator, X=_whole(X))


def sources(generator, n):
    X = generator.laplace(size=(n, 2)) @ [[1.0, 0.5], [-0.3, 1.0]]
    return _weighted(generator, X=_whole(X))


def _chances(generator, n):
    return np.array([[0.8, 0.1, 0.1], [0.1, 0.3, 0.6]])[_states(generator, n)]


def bits(generator, n):
    return _weighted(generator, X=generator.binomial(1, _chances(generator, n)).astype(float))


def symbols(generator, n):
    X = generator.binomial(2, _chances(generator, n))
    return _weighted(generator, X=X.astype(float))


def counts(generator, n):
    return _weighted(generator, X=generator.multinomial(9, _chances(generator, n)).astype(float))


def in_sequences(rows, columns=slice(None)):
    """The same rows as sequences, which have no weights."""
    return lambda generator, n: _in_sequences(X=rows(generator, n)["X"][:, columns].copy())


def switching_lines(generator, n):
    z, states = generator.normal(size=(n, 1)), _states(generator, n)[:, None]
    X = 4 * states + (1 - 2 * states) * z + 0.5 * generator.normal(size=(n, 2))
    return _in_sequences(X=_whole(X), covariates=_whole(z))


def switching_rates(generator, n):
    z, states = generator.normal(size=(n, 1)), _states(generator, n)[:, None]
    X = generator.poisson(np.exp(2 * states + 0.4 * z))
    return _in_sequences(X=X.astype(float), covariates=_whole(z))


def _wave(generator, n, columns):
    level = 2 * np.sin(np.arange(n) / 5) + 0.5 * generator.normal(size=n)
    return level[:, None] + 0.5 * generator.normal(size=(n, columns))


def series(generator, n):
    return _in_sequences(X=_with_gaps(generator, _whole(_wave(generator, n, 3))))


def driven_series(generator, n):
    z = generator.normal(size=(n, 1))
    return _in_sequences(X=_whole(_wave(generator, n, 1) + z), covariates=_whole(z))


def tagged(generator, n):
    states = _states(generator, n)
    X = generator.normal(size=(n, 2)) + states[:, None]
    data = _in_sequences(X=_whole(X), y=states.astype(float))
    return data | {"sample_weight": 1.0 + np.arange(len(data["lengths"])) % 2}


def images(generator, n):
    return _weighted(generator, X=generator.integers(0, 2, (n, 3, 3)).astype(float))
