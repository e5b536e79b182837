# Viterbi's passes, which find the best path.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from bayescore._native.chain_rows cimport (
    Evidence, Tables, Total, _add, _copy, _lane_product, _product, flag,
)
from bayescore._native.simd cimport (
    ALL_LANES, LANES, vec, vlargest, vless, vload, vmax, vsplat, vstore, vwhere_less,
)

cdef enum:
    LOWEST_SCORE = -256  # scores are lifted back to zero, where floats tell close paths apart


cdef inline Py_ssize_t _maximize(
    const Tables* c, const Evidence* e, const flag* last, Py_ssize_t count,
    double* prior,  # in and out: each state's best log probability before the row's evidence
    double* scores, Total* total,  # out
) noexcept nogil:
    """Return the first impossible row, or ``count``."""
    cdef Py_ssize_t width = c.width, t = 0, q
    cdef const double* logs = e.logs
    cdef const Py_ssize_t* index = e.index
    cdef const double* matrix = c.log_forward
    cdef double* row
    cdef double shift
    cdef vec ahead, score, top
    while t < count:
        if width == LANES:
            ahead = vload(prior)
            while t < count and not last[t]:
                score = ahead + vload(logs + index[t] * LANES)
                if vless(score, vsplat(LOWEST_SCORE)) == ALL_LANES:
                    break
                vstore(scores + t * LANES, score)
                ahead = _lane_product(score, matrix, True)
                t += 1
            vstore(prior, ahead)
            if t == count:
                break
        row, top = scores + t * width, vsplat(-INFINITY)
        for q in range(width // LANES):
            score = vload(logs + index[t] * width + q * LANES) + vload(prior + q * LANES)
            vstore(row + q * LANES, score)
            top = vmax(score, top)
        if last[t] or vless(top, vsplat(LOWEST_SCORE)) == ALL_LANES:
            shift = vlargest(top)
            if shift == -INFINITY:
                return t
            _add(total, shift)
            for q in range(width // LANES):
                vstore(row + q * LANES, vload(row + q * LANES) - shift)
        if last[t]:
            _copy(c.log_start, width, prior)
        else:
            _product(row, matrix, width, True, prior)
        t += 1
    return count


cdef inline Py_ssize_t _best_source(
    const double* row, const double* into, Py_ssize_t width,
) noexcept nogil:
    """The first i with the largest row[i] + into[i]."""
    cdef vec top = vload(row) + vload(into)
    cdef Py_ssize_t q, i = 0
    for q in range(1, width // LANES):
        top = vmax(vload(row + q * LANES) + vload(into + q * LANES), top)
    # Paths mostly stay where they are, so this search is one that the processor predicts.
    top = vsplat(vlargest(top))
    while i < width - LANES and vless(vload(row + i) + vload(into + i), top) == ALL_LANES:
        i += LANES
    q = vless(vload(row + i) + vload(into + i), top)
    while q & 1:
        i, q = i + 1, q >> 1
    return i


cdef inline void _trace_back(
    const Tables* c, const flag* last, Py_ssize_t count, const double* scores, Py_ssize_t later,
    Py_ssize_t* out,
) noexcept nogil:
    # Finding the pointers here is cheaper than keeping them all on the way.
    cdef const double* matrix = c.log_forward
    cdef const double* into
    cdef const double* row
    cdef int64_t pointers[LANES]
    cdef vec numbers[LANES]  # the bits of the integers 0, 1, ...
    cdef vec best, rival, source
    cdef Py_ssize_t width = c.width, t, i
    for t in range(LANES):
        for i in range(LANES):
            pointers[i] = t
        numbers[t] = vload(<double*>pointers)
    for t in range(count - 1, -1, -1):
        row = scores + t * width
        if width == LANES and not last[t]:
            # All of this row's pointers at once, with no branch and no wait for the later row.
            best, source = vload(matrix) + row[0], numbers[0]
            for i in range(1, LANES):
                rival = vload(matrix + i * LANES) + row[i]
                best, source = vmax(rival, best), vwhere_less(best, rival, numbers[i], source)
            vstore(<double*>pointers, source)
            later = pointers[later]
        else:
            into = c.padding if last[t] else c.log_backward + later * width
            later = min(_best_source(row, into, width), c.states - 1)
        out[t] = later
