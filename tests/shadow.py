"""An oracle for models: the builder's methods, in plain NumPy and SciPy.

A function that writes a model on a Model draws one sample of it on a Shadow.
"""

import numpy as np
from scipy import stats


def _sd(sd=None, variance=None, precision=None):
    return sd if sd is not None else np.sqrt(variance if precision is None else 1 / precision)


def _vectors(x, mean, covariance):
    gaps = (x - mean)[..., None]
    squares = (gaps * np.linalg.solve(covariance, gaps)).sum(axis=(-1, -2))
    return -(squares + np.linalg.slogdet(2 * np.pi * covariance).logabsdet) / 2


def _draw_vectors(g, size, mean, covariance):
    size = size or np.broadcast_shapes(np.shape(mean), covariance.shape[:-1])
    return mean + (np.linalg.cholesky(covariance) @ g.normal(size=size)[..., None])[..., 0]


def _draw_wishart(g, size, df, scale):
    roots = _draw_vectors(g, (*(size or scale.shape)[:-2], df, len(scale)), 0.0, scale)
    return roots.swapaxes(-1, -2) @ roots


def _draw_labels(g, size, p):
    u = g.random(p.shape[:-1] if size is None else size)
    return (np.cumsum(p, axis=-1)[..., :-1] < np.asarray(u)[..., None]).sum(axis=-1)


def _label_logs(x, p):
    return np.log((p * (np.arange(p.shape[-1]) == x[..., None])).sum(axis=-1))


def _draw_simplex(g, size, alpha):
    weights = g.gamma(alpha, size=size)
    return weights / weights.sum(axis=-1, keepdims=True)


def _matrix(covariance=None, precision=None):
    return np.linalg.inv(precision) if covariance is None else np.asarray(covariance)


# For each method: its parameters in order, a draw, and the log density.
LAWS = {
    "normal": (lambda m, **s: (m, _sd(**s)), lambda g, n, *p: g.normal(*p, n), stats.norm.logpdf),
    "half_normal": (
        lambda **s: (0, _sd(**s)),
        lambda g, n, *p: abs(g.normal(*p, n)),
        stats.halfnorm.logpdf,
    ),
    "log_normal": (
        lambda m, **s: (m, _sd(**s)),
        lambda g, n, *p: g.lognormal(*p, n),
        lambda x, m, s: stats.lognorm.logpdf(x, s, 0, np.exp(m)),
    ),
    "student_t": (
        lambda df, m, **s: (df, m, _sd(**s)),
        lambda g, n, df, m, s: m + s * g.standard_t(df, n),
        stats.t.logpdf,
    ),
    "half_cauchy": (
        lambda s: (0, s),
        lambda g, n, _, s: abs(s * g.standard_cauchy(n)),
        stats.halfcauchy.logpdf,
    ),
    "gamma": (
        lambda a, r: (a, 0, 1 / r),
        lambda g, n, a, _, s: g.gamma(a, s, n),
        stats.gamma.logpdf,
    ),
    "inverse_gamma": (
        lambda a, s: (a, 0, s),
        lambda g, n, a, _, s: 1 / g.gamma(a, 1 / s, n),
        stats.invgamma.logpdf,
    ),
    "exponential": (
        lambda r: (0, 1 / r),
        lambda g, n, _, s: g.exponential(s, n),
        stats.expon.logpdf,
    ),
    "beta": (lambda *p: p, lambda g, n, *p: g.beta(*p, n), stats.beta.logpdf),
    "uniform": (
        lambda a, b: (a, b - a),
        lambda g, n, a, w: g.uniform(a, a + w, n),
        stats.uniform.logpdf,
    ),
    "bernoulli": (lambda p: (1, p), lambda g, n, *p: g.binomial(*p, n), stats.binom.logpmf),
    "binomial": (
        lambda *p: p,
        lambda g, n, t, p: g.binomial(np.int64(t), p, n),
        stats.binom.logpmf,
    ),
    "poisson": (lambda r: (r,), lambda g, n, r: g.poisson(r, n), stats.poisson.logpmf),
    "categorical": (lambda p: (p / np.sum(p, axis=-1, keepdims=True),), _draw_labels, _label_logs),
    "dirichlet": (
        lambda a: (np.asarray(a),),
        _draw_simplex,
        lambda x, a: stats.dirichlet.logpdf(x.T, a),
    ),
    "multivariate_normal": (lambda m, **s: (m, _matrix(**s)), _draw_vectors, _vectors),
    "wishart": (lambda *p: p, _draw_wishart, lambda x, *p: stats.wishart.logpdf(x.T, *p)),
}


class Shadow:
    """Draws each variable that ``values`` lacks, and adds it to them."""

    def __init__(self, generator, values=()):
        self.generator, self.values, self.laws = generator, dict(values), {}

    def __getattr__(self, kind):
        read, draw, log_density = LAWS[kind]

        def variable(name, *args, shape=None, observed=None, **spread):
            parameters = read(*args, **spread)
            self.laws[name] = log_density, parameters
            if observed is not None:
                self.values[name] = observed
            elif name not in self.values:
                self.values[name] = np.asarray(draw(self.generator, shape, *parameters))
            value = self.values[name]
            return value.astype(int) if kind in ("categorical", "bernoulli") else value

        return variable

    def constant(self, values):
        return np.asarray(values)

    def log_density(self, *names):
        laws = [(self.values[name], *self.laws[name]) for name in names or self.laws]
        return sum(np.sum(function(x, *parameters)) for x, function, parameters in laws)
