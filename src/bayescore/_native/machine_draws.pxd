# The machine's random draws. Parameters outside their range give NaN.

from libc.math cimport INFINITY, M_PI, NAN, exp, fabs, sqrt
from libc.stdint cimport int64_t

from bayescore._native.machine_algebra cimport total
from bayescore._native.machine_maps cimport (
    BINOMIAL, GAMMA, NORMAL, POISSON, POLYA_GAMMA, UNIFORM, Op,
)
from bayescore._native.sampling cimport (
    binomial_t, bitgen_t, random_binomial, random_poisson, random_standard_exponential,
    random_standard_gamma, random_standard_normal, random_standard_uniform,
)


cdef inline double _excess(bitgen_t* stream, double edge) noexcept nogil:
    """How far a standard normal lies past an edge, given that it does (Robert 1995)."""
    cdef double rate = (edge + sqrt(edge * edge + 4)) / 2, x
    while True:
        x = random_standard_exponential(stream) / rate
        if (x - 1 / rate) * (x - 1 / rate) <= 2 * random_standard_exponential(stream):
            return x


cdef inline double _positive_normal(bitgen_t* stream, double mean) noexcept nogil:
    cdef double x = -1.0
    if not fabs(mean) < 1e150:
        return NAN
    if mean < 0.3:
        return _excess(stream, -mean)
    while x <= 0:
        x = mean + random_standard_normal(stream)
    return x


cdef inline bint _under_series(double height, double decay) noexcept nogil:
    """Whether height < Σ (-1)ⁿ (2n + 1) exp(-decay n (n + 1)), whose terms fall."""
    cdef double partial = 1.0
    cdef int n = 1
    while True:
        partial -= (2 * n + 1) * exp(-decay * n * (n + 1))
        if height <= partial:
            return True
        partial += (2 * n + 3) * exp(-decay * (n + 1) * (n + 2))
        if not height <= partial:
            return False
        n += 2


cdef inline double _polya_gamma(bitgen_t* stream, double trials, double tilt) noexcept nogil:
    """A sum of PG(1, tilt) draws, by Devroye's series (Polson, Scott and Windle 2013).

    Left of the cut, the envelope is an inverse Gaussian that ignores the cut or, for a small tilt,
    a Lévy density that ignores the tilt. Neither's mass needs a normal integral.
    """
    cdef double cut = 0.64, z = fabs(tilt) / 2, rate = M_PI * M_PI / 8 + z * z / 2
    cdef double right = M_PI / 2 / rate * exp(-rate * cut), result = 0.0, left, u, x
    if not (z < 1e150 and 0 <= trials < 1e6):
        return NAN
    left = 0.4225990946674214 if z * cut < 1 else 2 * exp(-min(z, 100.0))  # 4 Φ(-1 / √cut)
    while trials > 0:
        u = random_standard_uniform(stream) * (left + right)
        if u < right:
            u, x = u / right, cut + random_standard_exponential(stream) / rate
        elif z * cut < 1:
            u, x = (u - right) / left, 1.25 + _excess(stream, 1.25)
            x = 1 / (x * x)
            if random_standard_exponential(stream) < z * z * x / 2:
                continue
        else:
            u, x = (u - right) / left, random_standard_normal(stream)
            x = x * x / (2 * z)
            x = 1 + x + sqrt(x * (2 + x))
            x = (1 / x if random_standard_uniform(stream) * (1 + x) < x else x) / z
            if x > cut:
                continue
        if u < 0.994 or _under_series(u, M_PI * M_PI * x / 2 if x > cut else 2 / x):
            result, trials = result + x / 4, trials - 1
    return result


cdef inline double draw(Op op, bitgen_t* stream, double a, double b) noexcept nogil:
    cdef binomial_t cache
    if op == NORMAL:
        return random_standard_normal(stream)
    if op == UNIFORM:
        return random_standard_uniform(stream)
    if op == GAMMA:
        return random_standard_gamma(stream, a) if 0 < a < INFINITY else NAN
    if op == POISSON:
        return random_poisson(stream, a) if 0 <= a < 1e18 else NAN
    if op == BINOMIAL:
        cache.has_binomial = 0
        if not (0 <= a < 1e18 and 0 <= b <= 1):
            return NAN
        return random_binomial(stream, b, <int64_t>a, &cache)
    return _polya_gamma(stream, a, b) if op == POLYA_GAMMA else _positive_normal(stream, a)


cdef inline double choose(bitgen_t* stream, const double* weights, Py_ssize_t k) noexcept nogil:
    """An index, with probability in proportion to its weight."""
    cdef double whole = total(weights, k), rest = random_standard_uniform(stream) * whole
    cdef Py_ssize_t j, index = 0
    if not 0 < whole < INFINITY:
        return NAN
    for j in range(k - 1):
        rest -= weights[j]
        index += rest >= 0
    while weights[index] == 0 and index:  # reached only by rounding
        index -= 1
    return index
