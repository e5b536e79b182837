"""Blocks and gradient contractions of kernels k(a, b) = variance * g(r²).

r² sums u² over the columns, with u = (a - b) / l, or 2 sin(pi (a - b) / period) / l.
The slope is h = -2 dg/dr², so that dk/dlog(l) = variance * h * u².
The second set of points is transposed a chunk at a time, and vectors run along the chunk.
"""

import numpy as np

from libc.math cimport M_PI
from libc.string cimport memcpy, memset

from bayescore._native.layout cimport require, row_stride
from bayescore._native.simd cimport (
    LANES, vabs, vec, vexp, vexp_each, vfraction, vlargest, vload, vlog1p, vmax, vmin, vsinpi,
    vsplat, vsqrt, vstore, vsum, vwhere_less,
)

cdef enum:
    CHUNK = 256
    GROUP = 16  # chunks are padded to whole groups of at least four vectors

cdef enum Profile:
    RBF, MATERN_HALF, MATERN_THREE_HALVES, MATERN_FIVE_HALVES, RATIONAL, MIXTURE

_PROFILES = {
    "rbf": RBF,
    "matern12": MATERN_HALF,
    "matern32": MATERN_THREE_HALVES,
    "matern52": MATERN_FIVE_HALVES,
    "rational": RATIONAL,
    "mixture": MIXTURE,
}

cdef extern from *:
    # Correlations under exp(FLOOR) become 0: their products would be subnormal, and slow in BLAS.
    "#define FLOOR (-340.0)"
    const double FLOOR

cdef extern from * nogil:
    # A chunk's rows are too short for the processor to see the next one coming.
    """
    #ifdef __GNUC__
    #define fetch(address) __builtin_prefetch(address)
    #else
    #define fetch(address)
    #endif
    """
    void fetch(const double* address)

cdef struct Kernel:
    Profile profile
    double variance
    Py_ssize_t columns
    const double* inverse_length
    const double* period  # NULL unless periodic
    const double* shape  # RATIONAL: alpha. MIXTURE: pairs of a weight and a rising rate
    Py_ssize_t shape_size


cdef Py_ssize_t _pack(
    const double* points, Py_ssize_t count, Py_ssize_t columns, double* packed,  # out
) noexcept nogil:
    """Transpose points, repeating the last to fill a group. Return the padded count."""
    cdef Py_ssize_t padded = (count + GROUP - 1) // GROUP * GROUP, j, d
    for j in range(padded):
        for d in range(columns):
            packed[d * CHUNK + j] = points[min(j, count - 1) * columns + d]
    return padded


cdef void _distances(
    const Kernel* k, const double* point, const double* packed, Py_ssize_t count,
    double* out,
) noexcept nogil:
    cdef Py_ssize_t j = 0, d, q
    cdef vec total[4]
    cdef vec u, a, scale
    while j < count:
        for q in range(4):
            total[q] = vsplat(0.0)
        # Subtract first: inputs may be timestamps near 1e12.
        if k.period == NULL:
            for d in range(k.columns):
                a = vsplat(point[d])
                scale = vsplat(k.inverse_length[d])
                for q in range(4):
                    u = (a - vload(packed + d * CHUNK + j + q * LANES)) * scale
                    total[q] = total[q] + u * u
        else:
            for d in range(k.columns):
                a = vsplat(point[d])
                scale = vsplat(2.0 * k.inverse_length[d])
                for q in range(4):
                    u = (a - vload(packed + d * CHUNK + j + q * LANES)) / vsplat(k.period[d])
                    u = vsinpi(vfraction(u)) * scale
                    total[q] = total[q] + u * u
        for q in range(4):
            # An infinite distance would give inf * 0 in a profile.
            vstore(out + j + q * LANES, vmin(total[q], vsplat(1e250)))
        j += 4 * LANES


cdef inline void _mixture(const Kernel* k, vec squared, vec* value, vec* slope) noexcept nogil:
    """g = sum of weight * exp(-rate * r²), stopping once every lane's terms have died out."""
    cdef vec zero = vsplat(0.0), term
    cdef double nearest = -vlargest(vwhere_less(zero, squared, -squared, vsplat(-1e300)))
    cdef Py_ssize_t node = 0
    value[0] = zero
    slope[0] = zero
    while node < k.shape_size and k.shape[node + 1] * nearest < 45.0:
        term = vexp(squared * -k.shape[node + 1], FLOOR) * k.shape[node]
        value[0] = value[0] + term
        slope[0] = slope[0] + term * (2.0 * k.shape[node + 1])
        node += 2
    value[0] = vwhere_less(zero, squared, value[0], vsplat(1.0))


cdef inline void _profile(
    const Kernel* k, Profile profile, vec squared, vec* value, vec* slope,
) noexcept nogil:
    cdef vec r, decay
    if profile == RBF:
        value[0] = vexp(squared * -0.5, FLOOR)
        slope[0] = value[0]
    elif profile == MATERN_HALF:
        r = vsqrt(squared)
        value[0] = vexp(-r, FLOOR)
        # The slope is infinite at r = 0, where it multiplies u = 0.
        slope[0] = value[0] / vmax(r, vsplat(1e-100))
    elif profile == MATERN_THREE_HALVES:
        r = vsqrt(squared * 3.0)
        decay = vexp(-r, FLOOR)
        value[0] = (r + 1.0) * decay
        slope[0] = decay * 3.0
    elif profile == MATERN_FIVE_HALVES:
        r = vsqrt(squared * 5.0)
        decay = vexp(-r, FLOOR)
        value[0] = (squared * (5.0 / 3.0) + r + 1.0) * decay
        slope[0] = (r + 1.0) * decay * (5.0 / 3.0)
    elif profile == RATIONAL:
        r = squared * (0.5 / k.shape[0])
        value[0] = vexp(vlog1p(r) * -k.shape[0], FLOOR)
        slope[0] = value[0] / (r + 1.0)
    else:
        _mixture(k, squared, value, slope)


cdef void _values(
    const Kernel* k, const double* squared, Py_ssize_t count, double* out, const double* next_out,
) noexcept nogil:
    cdef Py_ssize_t j, q
    cdef vec value, slope, variance = vsplat(k.variance)
    cdef vec four[4]
    if k.profile == RBF:
        for j in range(count // (4 * LANES)):
            for q in range(4):
                four[q] = vload(squared + (4 * j + q) * LANES) * -0.5
            vexp_each(four, 4, FLOOR)
            for q in range(0, 4, 2):
                fetch(next_out + (4 * j + q) * LANES)
            for q in range(4):
                vstore(out + (4 * j + q) * LANES, four[q] * variance)
        return
    for j in range(count // LANES):
        fetch(next_out + j * LANES)
        _profile(k, k.profile, vload(squared + j * LANES), &value, &slope)
        vstore(out + j * LANES, value * variance)


cdef void _fill(
    const Kernel* k, const double* a, Py_ssize_t rows, const double* b, Py_ssize_t count,
    double* out, Py_ssize_t stride, double* packed,  # scratch
) noexcept nogil:
    cdef double squared[CHUNK]
    cdef double* target
    cdef Py_ssize_t padded = _pack(b, count, k.columns, packed), i
    for i in range(rows):
        _distances(k, a + i * k.columns, packed, padded, squared)
        target = out + i * stride if padded == count else &squared[0]
        _values(k, squared, padded, target, out + min(i + 1, rows - 1) * stride)
        if padded != count:
            memcpy(out + i * stride, squared, count * sizeof(double))


cdef inline double _weigh(
    const Kernel* k, Profile profile, const double* squared, const double* weights,
    Py_ssize_t count, double* pull,  # out: weight * slope
) noexcept nogil:
    """Return the sum of weight * g."""
    cdef Py_ssize_t j
    cdef vec value, slope, weight, total = vsplat(0.0)
    for j in range(count // LANES):
        _profile(k, profile, vload(squared + j * LANES), &value, &slope)
        weight = vload(weights + j * LANES)
        total = total + weight * value
        vstore(pull + j * LANES, weight * slope)
    return vsum(total)


cdef double _alpha_gradient(
    const Kernel* k, const double* squared, const double* pull, Py_ssize_t count,
) noexcept nogil:
    # With x = r² / (2 alpha): dg/dlog(alpha) = alpha h (x - (1 + x) log(1 + x)).
    cdef Py_ssize_t j
    cdef vec x, total = vsplat(0.0)
    for j in range(count // LANES):
        x = vload(squared + j * LANES) * (0.5 / k.shape[0])
        total = total + vload(pull + j * LANES) * (x - (x + 1.0) * vlog1p(x))
    return k.shape[0] * vsum(total)


cdef inline void _column_gradient(
    double a, const double* b, const double* pull, Py_ssize_t count, double scale,
    double* length, double* point,  # added to
) noexcept nogil:
    cdef Py_ssize_t j = 0, q
    cdef vec first[4]
    cdef vec second[4]
    cdef vec gap, moment
    for q in range(4):
        first[q] = vsplat(0.0)
        second[q] = vsplat(0.0)
    while j < count:
        for q in range(4):
            gap = vload(b + j + q * LANES) - a
            moment = gap * vload(pull + j + q * LANES)
            first[q] = first[q] + moment
            second[q] = second[q] + moment * gap
        j += 4 * LANES
    length[0] += vsum((second[0] + second[1]) + (second[2] + second[3])) * scale * scale
    point[0] += vsum((first[0] + first[1]) + (first[2] + first[3])) * scale * scale


cdef void _periodic_column_gradient(
    double a, const double* b, const double* pull, Py_ssize_t count, double scale, double period,
    double* length, double* cycle, double* point,  # added to
) noexcept nogil:
    # With t = (a - b) / period: d(u²)/dt = 8 pi sin(pi t) cos(pi t) / l².
    cdef Py_ssize_t j
    cdef vec turns, fraction, sine, moment
    cdef vec squares = vsplat(0.0), by_turns = vsplat(0.0), plain = vsplat(0.0)
    for j in range(count // LANES):
        turns = (vsplat(a) - vload(b + j * LANES)) / vsplat(period)
        fraction = vfraction(turns)
        sine = vsinpi(fraction)
        moment = sine * vload(pull + j * LANES)
        squares = squares + moment * sine
        moment = moment * vsinpi(0.5 - vabs(fraction))
        plain = plain + moment
        by_turns = by_turns + moment * turns
    scale = 4.0 * scale * scale
    length[0] += scale * vsum(squares)
    cycle[0] += scale * M_PI * vsum(by_turns)
    point[0] -= scale * M_PI * vsum(plain) / period


cdef void _contract(
    const Kernel* k, const double* a, Py_ssize_t rows, const double* b, Py_ssize_t count,
    const double* weights, Py_ssize_t stride, double* packed,  # scratch
    double* sums, double* points,  # added to, without the factor `variance`
) noexcept nogil:
    cdef double squared[CHUNK]
    cdef double pull[CHUNK]
    cdef const double* row
    cdef Py_ssize_t p = k.columns, padded = _pack(b, count, p, packed), i, d
    for i in range(rows):
        _distances(k, a + i * p, packed, padded, squared)
        row = weights + i * stride
        if padded != count:
            memcpy(pull, row, count * sizeof(double))
            memset(pull + count, 0, (padded - count) * sizeof(double))
            row = pull
        # A constant profile lets the compiler drop the other branches from the commonest loop.
        if k.profile == RBF:
            sums[0] += _weigh(k, RBF, squared, row, padded, pull)
        else:
            sums[0] += _weigh(k, k.profile, squared, row, padded, pull)
        if k.profile == RATIONAL:
            sums[1] += _alpha_gradient(k, squared, pull, padded)
        for d in range(p):
            if k.period == NULL:
                _column_gradient(a[i * p + d], packed + d * CHUNK, pull, padded,
                                 k.inverse_length[d], sums + 2 + d, points + i * p + d)
            else:
                _periodic_column_gradient(a[i * p + d], packed + d * CHUNK, pull, padded,
                                          k.inverse_length[d], k.period[d],
                                          sums + 2 + d, sums + 2 + p + d, points + i * p + d)


cdef class Stationary:
    """One kernel at fixed hyperparameters. ``period`` is empty unless it is periodic."""

    cdef Kernel kernel
    cdef object buffers  # keeps what `kernel` points to alive

    def __cinit__(
        self, str profile, double variance, const double[::1] inverse_length not None,
        const double[::1] period not None, const double[::1] shape not None,
    ):
        self.kernel.profile = _PROFILES[profile]
        require(period.shape[0] in (0, inverse_length.shape[0]), "one period a column is needed")
        require(self.kernel.profile != RATIONAL or shape.shape[0] == 1, "alpha is needed")
        require(self.kernel.profile != MIXTURE or shape.shape[0] % 2 == 0, "pairs are needed")
        self.buffers = (inverse_length, period, shape)
        self.kernel.variance = variance
        self.kernel.columns = inverse_length.shape[0]
        self.kernel.inverse_length = &inverse_length[0]
        self.kernel.period = &period[0] if period.shape[0] else NULL
        self.kernel.shape = &shape[0]
        self.kernel.shape_size = shape.shape[0]

    cdef double[::1] _scratch(
        self, const double[:, ::1] a, const double[:, ::1] b, const double[:, :] block,
    ):
        require(a.shape[1] == b.shape[1] == self.kernel.columns, "the points have other columns")
        require(
            block.shape[0] == a.shape[0] and block.shape[1] == b.shape[0],
            "the block must have a row for each of a and a column for each of b",
        )
        return np.empty(self.kernel.columns * CHUNK + 1)

    def fill(self, const double[:, ::1] a, const double[:, ::1] b, double[:, :] out):
        """out[i, j] = k(a[i], b[j])."""
        cdef double[::1] packed = self._scratch(a, b, out)
        cdef Py_ssize_t stride = row_stride(out), chunk, start
        with nogil:
            for chunk in range((b.shape[0] + CHUNK - 1) // CHUNK):
                start = chunk * CHUNK
                _fill(&self.kernel, &a[0, 0], a.shape[0], &b[start, 0],
                      min(CHUNK, b.shape[0] - start), &out[0, start], stride, &packed[0])

    def contract(self, const double[:, ::1] a, const double[:, ::1] b, const double[:, :] weights):
        """The gradient of sum(weights * k(a, b)).

        Return it for the logs of the hyperparameters, by name, and for the points ``a``.
        """
        cdef double[::1] packed = self._scratch(a, b, weights)
        cdef Py_ssize_t stride = row_stride(weights), p = self.kernel.columns, chunk, start
        by_name, by_point = np.zeros(2 + 2 * p), np.zeros((a.shape[0], p))
        cdef double[::1] sums = by_name
        cdef double[:, ::1] points = by_point
        with nogil:
            for chunk in range((b.shape[0] + CHUNK - 1) // CHUNK):
                start = chunk * CHUNK
                _contract(&self.kernel, &a[0, 0], a.shape[0], &b[start, 0],
                          min(CHUNK, b.shape[0] - start), &weights[0, start], stride,
                          &packed[0], &sums[0], &points[0, 0])
        by_name *= self.kernel.variance
        by_point *= self.kernel.variance
        return {
            "variance": by_name[:1],
            "alpha": by_name[1:2],
            "length_scale": by_name[2:2 + p],
            "period": by_name[2 + p:],
        }, by_point
