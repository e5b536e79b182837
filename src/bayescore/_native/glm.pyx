"""A generalised linear model's log likelihood and log prior, with gradients, and their ceiling.

Each is a C function in a capsule, which is valid while its object lives. Threads may share one.
"""

import numpy as np

from cpython.pycapsule cimport PyCapsule_New, PyCapsule_SetContext
from libc.math cimport M_PI, M_SQRT1_2, NAN, erfc, exp, fabs, log, sqrt
from libc.string cimport memset

from bayescore._native.layout cimport require
from bayescore._native.normal_tail cimport mills_ratio
from bayescore._native.simd cimport (
    ALL_LANES, LANES, vabs, vec, vexp, vexp_each, vexp_ratio, vless, vload, vlog, vmin, vsplat,
    vstore, vsum, vwhere_less,
)

cdef enum Link:
    LOGIT, PROBIT, POISSON, GAUSSIAN

cdef enum:
    GROUP = 8 * LANES  # rows whose predictors are summed in registers
    CHUNK = 512  # rows whose factors, each from 1 to 2, can be multiplied without overflow
    MOST_VALUES = 64  # of a ceiling

WIDEST = MOST_VALUES
LINKS = {"logit": LOGIT, "probit": PROBIT, "poisson": POISSON, "gaussian": GAUSSIAN}

# A group holds GROUP values of each column in turn. A binary row is negated if its target is 0.
cdef struct Table:
    const double* groups
    const double* offsets
    const double* targets
    const double* extents  # the largest size in each column, and then among the offsets
    Py_ssize_t rows  # with padding that adds nothing
    Py_ssize_t columns
    Link link
    double constant


cdef object _capsule(void* function, void* context):
    capsule = PyCapsule_New(function, "double (int, double *, double *, void *)", NULL)
    PyCapsule_SetContext(capsule, context)
    return capsule


cdef inline void _predict(
    const double* groups, const double* offsets, Py_ssize_t rows, Py_ssize_t columns,
    const double* x, double* out,
) noexcept nogil:
    cdef vec sums[GROUP]
    cdef Py_ssize_t g, j, q
    for g in range(rows // GROUP):
        for q in range(GROUP // LANES):
            sums[q] = vload(offsets + g * GROUP + q * LANES)
        for j in range(columns):
            for q in range(GROUP // LANES):
                sums[q] = vload(groups + q * LANES) * x[j] + sums[q]
            groups += GROUP
        for q in range(GROUP // LANES):
            vstore(out + g * GROUP + q * LANES, sums[q])


cdef inline void _pull(
    const double* groups, Py_ssize_t rows, Py_ssize_t columns, const double* slopes, double* out,
) noexcept nogil:
    cdef vec sums[GROUP]
    cdef Py_ssize_t g, j, q
    for j in range(columns):
        for q in range(GROUP // LANES):
            sums[q] = vsplat(0.0)
        for g in range(rows // GROUP):
            for q in range(GROUP // LANES):
                sums[q] = (vload(groups + (g * columns + j) * GROUP + q * LANES)
                           * vload(slopes + g * GROUP + q * LANES) + sums[q])
        for q in range(1, GROUP // LANES):
            sums[0] = sums[0] + sums[q]
        out[j] += vsum(sums[0])


cdef inline double _logit(double* u, Py_ssize_t rows, bint slopes) noexcept nogil:
    # log sigmoid(u) = min(u, 0) - log(1 + exp(-|u|)), and one log serves all the rows.
    cdef vec zero = vsplat(0.0), one = vsplat(1.0), total = zero, product = one, value, tail
    cdef vec tails[4]
    cdef Py_ssize_t _, q
    for _ in range(rows // (4 * LANES)):
        for q in range(4):
            tails[q] = -vabs(vload(u + q * LANES))
        vexp_each(tails, 4, -700.0)
        for q in range(4):
            value, tail = vload(u + q * LANES), tails[q]
            total, product = total + vmin(zero, value), product * tail + product
            if slopes:
                vstore(u + q * LANES, vwhere_less(value, zero, one, tail) / (one + tail))
        u += 4 * LANES
    return vsum(total - vlog(product))


cdef inline bint _is_moderate(const Table* t, const double* x) noexcept nogil:
    """Whether every predictor is sure to be within the range of exp."""
    cdef double most = t.extents[t.columns]
    cdef Py_ssize_t j
    for j in range(t.columns):
        most += t.extents[j] * fabs(x[j])
    return most < 700


cdef inline double _moderate_logit(double* u, Py_ssize_t rows) noexcept nogil:
    """-log Π (1 + exp(-u)), unless the fit is so poor that the product nears overflow."""
    cdef vec product = vsplat(1.0), divisor = product
    cdef vec above[2]
    cdef vec below[2]
    cdef Py_ssize_t i, q
    for i in range(rows // (2 * LANES)):
        for q in range(2):
            vexp_ratio(-vload(u + (2 * i + q) * LANES), &above[q], &below[q])
        product = product * ((above[0] + below[0]) * (above[1] + below[1]))
        divisor = divisor * (below[0] * below[1])
    if vless(product, vsplat(1e250)) != ALL_LANES:
        return _logit(u, rows, False)
    return -vsum(vlog(product / divisor))


cdef inline double _probit(double* u, Py_ssize_t rows, bint slopes) noexcept nogil:
    cdef double total = 0.0, product = 1.0, value, chance
    cdef Py_ssize_t i
    for i in range(rows):
        value = u[i]
        if value > -25:
            chance = erfc(-value * M_SQRT1_2) / 2
            product *= chance
            if product < 1e-150:
                total, product = total + log(product), 1.0
            if slopes:
                u[i] = exp(-value * value / 2) / (sqrt(2 * M_PI) * chance)
        else:
            chance = mills_ratio(value)
            total += log(chance / sqrt(2 * M_PI)) - value * value / 2
            u[i] = 1 / chance
    return total + log(product)


cdef inline double _poisson(double* u, const double* y, Py_ssize_t rows) noexcept nogil:
    cdef vec total = vsplat(0.0), value, rate
    cdef Py_ssize_t q
    for q in range(rows // LANES):
        value = vmin(vsplat(700.0), vload(u + q * LANES))
        rate = vexp(value, -700.0)
        total = total + (vload(y + q * LANES) * value - rate)
        vstore(u + q * LANES, vload(y + q * LANES) - rate)
    return vsum(total)


cdef inline double _gaussian(double* u, const double* y, Py_ssize_t rows) noexcept nogil:
    cdef vec total = vsplat(0.0), gap
    cdef Py_ssize_t q
    for q in range(rows // LANES):
        gap = vload(y + q * LANES) - vload(u + q * LANES)
        total = gap * gap + total
        vstore(u + q * LANES, gap)
    return -vsum(total) / 2


cdef double _log_likelihood(int size, double* x, double* gradient, void* context) noexcept nogil:
    cdef const Table* t = <const Table*>context
    cdef double u[CHUNK]  # the predictors, and then the slopes
    cdef double total = 0.0
    cdef Py_ssize_t first = 0, rows
    if size != t.columns:
        return NAN
    cdef bint moderate = t.link == LOGIT and not gradient and _is_moderate(t, x)
    if gradient:
        memset(gradient, 0, size * sizeof(double))
    while first < t.rows:
        rows = min(CHUNK, t.rows - first)
        _predict(t.groups + first * size, t.offsets + first, rows, size, x, u)
        if moderate:
            total += _moderate_logit(u, rows)
        elif t.link == LOGIT:
            total += _logit(u, rows, True) if gradient else _logit(u, rows, False)
        elif t.link == PROBIT:
            total += _probit(u, rows, gradient != NULL)
        elif t.link == POISSON:
            total += _poisson(u, t.targets + first, rows)
        else:
            total += _gaussian(u, t.targets + first, rows)
        if gradient:
            _pull(t.groups + first * size, rows, size, u, gradient)
        first += rows
    return total + t.constant


cdef class Likelihood:
    """constant + Σ log p(y[i] | (X[i] @ x + offset[i]) × factor[i]). Gaussian noise has sd 1."""

    cdef Table table
    cdef object buffers

    def __cinit__(
        self, const double[:, :] X not None, const double[::1] y not None,
        const double[::1] offset not None, const double[::1] factor not None, str link,
        double constant,
    ):
        cdef Py_ssize_t n = X.shape[0], columns = X.shape[1]
        cdef Py_ssize_t rows = (n + GROUP - 1) // GROUP * GROUP
        require(0 < n == y.shape[0] == offset.shape[0] == factor.shape[0] and columns > 0,
                "one target, offset and factor a row are needed")
        memory = np.zeros(rows * (columns + 2) + columns + 9)
        self.buffers = memory = memory[-memory.ctypes.data % 64 // 8:]
        cdef double[::1] flat = memory
        cdef double* offsets = &flat[rows * columns]
        cdef double* targets = offsets + rows
        cdef double* extents = targets + rows
        cdef Link kind = LINKS[link]
        cdef Py_ssize_t i, j
        with nogil:
            for i in range(n):
                offsets[i], targets[i] = offset[i] * factor[i], y[i] * factor[i]
                for j in range(columns):
                    flat[(i // GROUP * columns + j) * GROUP + i % GROUP] = X[i, j] * factor[i]
                    extents[j] = max(extents[j], fabs(X[i, j] * factor[i]))
                extents[columns] = max(extents[columns], fabs(offsets[i]))
            for i in range(n, rows):
                offsets[i] = 0.0 if kind == GAUSSIAN else -1e3 if kind == POISSON else 1e2
        self.table = Table(&flat[0], offsets, targets, extents, rows, columns, kind, constant)

    @property
    def capsule(self):
        return _capsule(<void*>_log_likelihood, &self.table)


cdef double _log_prior(int size, double* x, double* gradient, void* context) noexcept nogil:
    cdef const double* p = <const double*>context
    cdef double total = p[1], gap
    cdef Py_ssize_t j
    if size != p[0]:
        return NAN
    for j in range(size):
        gap = x[j] - p[2 + j]
        total -= gap * gap * p[2 + size + j] / 2
        if gradient:
            gradient[j] = -gap * p[2 + size + j]
    return total


cdef class GaussianPrior:
    """Independent N(mean[j], variance[j])."""

    cdef double[::1] packed

    def __cinit__(self, const double[::1] mean not None, const double[::1] variance not None):
        require(mean.shape[0] == variance.shape[0], "one variance a mean is needed")
        constant = -np.log(np.multiply(2 * M_PI, variance)).sum() / 2
        self.packed = np.concatenate([[mean.shape[0], constant], mean, np.reciprocal(variance)])

    @property
    def capsule(self):
        return _capsule(<void*>_log_prior, &self.packed[0])


cdef double _ceiling(int size, double* x, double* gradient, void* context) noexcept nogil:
    cdef const double* p = <const double*>context
    if size != p[0] or gradient:
        return NAN
    cdef double v[MOST_VALUES]
    cdef double height = p[1]
    cdef const double* centre = p + 2
    cdef vec total = vsplat(0.0), squares = total, weighted = total, own, outer, cube, line
    cdef Py_ssize_t block, j, k, a, b
    p = centre + size
    for block in range((size + LANES - 1) // LANES):
        own = vsplat(0.0)
        for j in range(size):
            own = vload(p + j * LANES) * (x[j] - centre[j]) + own
        vstore(v + block * LANES, own)
        p += size * LANES
        squares, weighted = own * own + squares, own * own * vload(p) + weighted
        outer = vload(p + LANES)
        p += 2 * LANES
        for j in range(block + 1):
            for k in range(j + 1):
                cube = vsplat(0.0)
                for a in range(LANES):
                    line = vsplat(0.0)
                    for b in range(LANES):
                        line = vload(p) * v[k * LANES + b] + line
                        p += LANES
                    cube = line * v[j * LANES + a] + cube
                outer = outer + cube
        total = outer * own + total
    return height + vsum(total) + vsum(squares) * (vsum(weighted) - 0.5)


cdef class Ceiling:
    """height + slope·v + cubic·vvv + |v|² (weights·v² - 1/2), where v = root @ (x - centre)."""

    cdef double[::1] packed

    def __cinit__(self, centre, root, double height, slope, cubic, weights):
        cdef Py_ssize_t size = len(centre), n_blocks = (size + LANES - 1) // LANES, block, j, k
        require(
            0 < size <= MOST_VALUES
            and [np.shape(each) for each in (centre, slope, weights, root, cubic)]
            == [(size,) * n for n in (1, 1, 1, 2, 3)],
            "the terms do not fit the values",
        )
        root, slope, cubic, weights = [
            np.pad(each, (0, n_blocks * LANES - size)) for each in (root, slope, cubic, weights)
        ]
        pieces = [[size, height], centre]
        spans = [slice(j * LANES, (j + 1) * LANES) for j in range(n_blocks)]
        for block, own in enumerate(spans):
            pieces += [root[own, :size].T, weights[own], slope[own]]
            # The cubic is symmetric, so one cube of it stands for its 1, 3 or 6 images.
            for j in range(block + 1):
                for k in range(j + 1):
                    images = (1, 3, 6)[(block > j) + (j > k)]
                    pieces.append(images * cubic[spans[j], spans[k], own])
        self.packed = np.concatenate(pieces, axis=None)

    @property
    def capsule(self):
        return _capsule(<void*>_ceiling, &self.packed[0])
