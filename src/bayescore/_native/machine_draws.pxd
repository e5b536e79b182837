# The machine's random draws. Parameters outside their range give NaN.

from libc.math cimport INFINITY, M_PI, NAN, exp, fabs, sqrt
from libc.stdint cimport int64_t

from bayescore._native.machine_maps cimport (
    BINOMIAL, GAMMA, POISSON, UNIFORM, Instruction, Op, at,
)
from bayescore._native.sampling cimport (
    binomial_t, bitgen_t, random_binomial, random_poisson, random_standard_exponential,
    random_standard_gamma, random_standard_normal, random_standard_uniform,
)
from bayescore._native.simd cimport LANES, vec, vexp, vload, vmin, vsplat, vstore, vwhere_less

cdef enum:
    BLOCK = 32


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


cdef inline double _polya_gamma(
    bitgen_t* stream, double trials, double z, double left, double right,
) noexcept nogil:
    """A sum of PG(1, 2z) draws, by Devroye's series (Polson, Scott and Windle 2013).

    Left of the cut, the envelope is an inverse Gaussian that ignores the cut or, for a small tilt,
    a Lévy density that ignores the tilt. Neither's mass needs a normal integral.
    """
    cdef double cut = 0.64, rate = M_PI * M_PI / 8 + z * z / 2, result = 0.0, u, x
    if not (z < 1e150 and 0 <= trials < 1e6):
        return NAN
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


cdef inline void polya_gammas(const Instruction* s, bitgen_t* stream) noexcept nogil:
    """out[i] = PG(a[i], b[i]). The envelopes' masses are found a block at a time."""
    cdef double z[BLOCK]
    cdef double left[BLOCK]
    cdef double right[BLOCK]
    cdef vec value, rate, mass
    cdef Py_ssize_t first = 0, count, i
    while first < s.out.n:
        count = min(BLOCK, s.out.n - first)
        for i in range(BLOCK):
            z[i] = fabs(at(s.b, first + i)) / 2 if i < count else 0.0
        for i in range((count + LANES - 1) // LANES):
            value = vmin(vload(z + i * LANES), vsplat(100.0))
            rate = value * value / 2 + M_PI * M_PI / 8
            vstore(right + i * LANES, vexp(rate * -0.64, -700.0) * (M_PI / 2) / rate)
            mass = vexp(-value, -700.0) * 2
            mass = vwhere_less(value * 0.64, vsplat(1.0), vsplat(0.4225990946674214), mass)
            vstore(left + i * LANES, mass)  # that number is 4 Φ(-1 / √cut)
        for i in range(count):
            s.out.p[first + i] = _polya_gamma(stream, at(s.a, first + i), z[i], left[i], right[i])
        first += count


cdef inline double draw(Op op, bitgen_t* stream, double a, double b) noexcept nogil:
    cdef binomial_t cache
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
    return _positive_normal(stream, a)


cdef inline double choose(
    bitgen_t* stream, const double* weights, Py_ssize_t k, double whole,
) noexcept nogil:
    """An index, with probability in proportion to its weight. ``whole`` is their sum."""
    cdef double rest = random_standard_uniform(stream) * whole
    cdef Py_ssize_t j, index = 0
    if not 0 < whole < INFINITY:
        return NAN
    for j in range(k - 1):
        rest -= weights[j]
        index += rest >= 0
    while weights[index] == 0 and index:  # reached only by rounding
        index -= 1
    return index
