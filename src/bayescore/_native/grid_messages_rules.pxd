# The messages of a Potts edge, in logarithms.
#
# For a cavity h (a pixel's own terms plus three of its messages) and an edge of weight w, the
# fourth neighbour is sent m(k) = log(exp(h(k) + w) + Σ_{l≠k} exp h(l)), less its largest value.
# Max-product takes the largest term for the sum. Every message is finite, as it spans at most
# |w|.

from libc.math cimport INFINITY, exp, log

from bayescore._native.lattice cimport MAX_LABELS
from bayescore._native.simd cimport (
    LANES, vabs, vec, vexp, vlargest, vless, vload, vlog, vmax, vmin, vsplat, vstore, vwhere_less,
)
from bayescore._native.sums cimport log_add, log_sum

cdef enum:
    # The rows, or columns, of a strip. Their messages lie side by side, and are computed at once.
    BATCH = 8
    # Up to this weight, exp(-|w|) is far above whatever underflows in a sum.
    MODERATE = 600


cdef inline Py_ssize_t first_largest(const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k, best = 0
    for k in range(1, n):
        best = k if x[k] > x[best] else best
    return best


cdef inline void add_edge(double* h, Py_ssize_t n, Py_ssize_t other, double weight) noexcept nogil:
    """Add an edge to a pixel of known label. It only costs, so a huge weight hides nothing."""
    cdef double agree = min(weight, 0.0), differ = min(-weight, 0.0)
    cdef Py_ssize_t k
    for k in range(n):
        h[k] += agree if k == other else differ


cdef inline void send_exactly(double* h, Py_ssize_t n, double weight) noexcept nogil:
    """Turn one cavity into its message less max(weight, 0), for a weight of any size."""
    cdef Py_ssize_t k, best = first_largest(h, n)
    cdef double top = h[best], agree = min(weight, 0.0), differ = min(-weight, 0.0)
    h[best] = -INFINITY
    cdef double others = log_sum(h, n)
    cdef double total = 1 + exp(others - top)
    for k in range(n):
        if k != best:
            h[k] = log_add(h[k] + agree, top + log(total - exp(h[k] - top)) + differ)
    h[best] = log_add(top + agree, others + differ)


cdef inline void send_sums(double* h, Py_ssize_t n, const double* weights) noexcept nogil:
    """Turn LANES cavities, with labels BATCH apart, into messages. The weights are moderate."""
    cdef vec zero = vsplat(0.0), one = vsplat(1.0), weight = vload(weights)
    cdef vec small = vexp(zero - vabs(weight), -708.0)
    cdef vec agree = vwhere_less(weight, zero, small, one)
    cdef vec differ = vwhere_less(weight, zero, one, small)
    cdef vec top = vload(h), largest = zero, others = zero, e
    cdef Py_ssize_t k
    for k in range(1, n):
        top = vmax(top, vload(h + k * BATCH))
    # The largest term, 1, is kept out of the sum: taking it out again would lose the rest.
    for k in range(n):
        e = vexp(vload(h + k * BATCH) - top, -708.0)
        vstore(h + k * BATCH, e)
        others = others + vmin(largest, e)
        largest = vmax(largest, e)
    for k in range(n):
        e = vload(h + k * BATCH)
        vstore(h + k * BATCH, vlog(agree * e + differ * (others + (one - e))))


cdef inline void send_maxima(double* h, Py_ssize_t n, const double* weights) noexcept nogil:
    cdef vec zero = vsplat(0.0), weight = vload(weights)
    cdef vec agree = vmin(weight, zero), differ = vmin(zero - weight, zero)
    cdef vec top = vload(h), second = vsplat(-INFINITY), x
    cdef Py_ssize_t k
    for k in range(1, n):
        x = vload(h + k * BATCH)
        second = vmax(second, vmin(top, x))
        top = vmax(top, x)
    for k in range(n):
        x = vload(h + k * BATCH) - top
        vstore(h + k * BATCH, vmax(x + agree, vwhere_less(x, zero, zero, second - top) + differ))


cdef inline void send_slowly(double* h, Py_ssize_t n, const double* weights) noexcept nogil:
    cdef double single[MAX_LABELS]
    cdef Py_ssize_t i, k
    for i in range(LANES):
        for k in range(n):
            single[k] = h[k * BATCH + i]
        send_exactly(single, n, weights[i])
        for k in range(n):
            h[k * BATCH + i] = single[k]


cdef inline double send(
    const double* base, const double* behind, const double* weights, double* box,
    double* h, Py_ssize_t n, double damping, bint maximize,
) noexcept nogil:
    """Mix the messages from cavities base + behind into box. Return the most undamped change."""
    cdef vec change = vsplat(0.0), top, new, gap
    cdef Py_ssize_t group, i, k, at
    for group in range(BATCH // LANES):
        i = group * LANES
        for k in range(n):
            at = k * BATCH + i
            vstore(h + at, vload(base + at) + vload(behind + at))
        if maximize:
            send_maxima(h + i, n, weights + i)
        elif vless(vsplat(MODERATE), vabs(vload(weights + i))):
            send_slowly(h + i, n, weights + i)
        else:
            send_sums(h + i, n, weights + i)
        top = vload(h + i)
        for k in range(1, n):
            top = vmax(top, vload(h + k * BATCH + i))
        for k in range(n):
            at = k * BATCH + i
            new = vload(h + at) - top
            gap = vload(box + at) - new
            vstore(box + at, new + vsplat(damping) * gap)
            # A huge message cannot settle closer than its last few bits.
            change = vmax(change, vabs(gap) + vsplat(1e-14) * new)
    return vlargest(change)
