# Viterbi's passes, which find the best path.
#
# Where a row is one vector, the forward pass has time to spare, and packs the row's pointers in a
# byte. Otherwise it keeps the scores, from which the one pointer that is needed is found later.

from libc.math cimport INFINITY

from bayescore._native.chain_rows cimport Evidence, Tables, Total, _add, _copy, _product, flag
from bayescore._native.simd cimport (
    ALL_LANES, LANES, vec, vlane, vlargest, vless, vload, vmax, vsplat, vstore,
)

cdef enum:
    LOWEST_SCORE = -256  # scores are lifted back to zero, where floats tell close paths apart


cdef inline vec _lane_step(vec score, const double* matrix, flag* pointers) noexcept nogil:
    """Bits j and 4 + j of ``pointers`` become the low and high bits of state j's best source."""
    cdef vec a = vload(matrix) + vlane(score, 0), b = vload(matrix + LANES) + vlane(score, 1)
    cdef vec top = vmax(a, b)
    cdef int low = vless(a, b), high = 0
    if LANES == 4:
        a = vload(matrix + 2 * LANES) + vlane(score, 2)
        b = vload(matrix + 3 * LANES) + vlane(score, 3)
        high = vless(top, vmax(a, b))
        low = (low & ~high) | (vless(a, b) & high)
        top = vmax(vmax(a, b), top)
    pointers[0] = low | high << 4
    return top


cdef inline Py_ssize_t _maximize(
    const Tables* c, const Evidence* e, const flag* last, Py_ssize_t count,
    double* prior,  # in and out: each state's best log probability before the row's evidence
    double* scores, flag* pointers, Total* total,  # out
) noexcept nogil:
    """Return the first impossible row, or ``count``."""
    cdef Py_ssize_t width = c.width, t = 0, q
    cdef const double* logs = e.logs
    cdef const Py_ssize_t* index = e.index
    cdef const double* matrix = c.log_forward
    cdef double* row
    cdef const double* shifts = e.shifts
    cdef double shift, shifted = 0.0
    cdef vec ahead, score, top
    while t < count:
        if width == LANES:
            ahead = vload(prior)
            while t < count and not last[t]:
                score = ahead + vload(logs + index[t] * LANES)
                if vless(score, vsplat(LOWEST_SCORE)) == ALL_LANES:
                    break
                ahead = _lane_step(score, matrix, pointers + t)
                shifted += shifts[index[t]]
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
        elif width == LANES:
            vstore(prior, _lane_step(vload(row), matrix, pointers + t))
        else:
            _product(row, matrix, width, True, t, prior)
        shifted += shifts[index[t]]
        t += 1
    _add(total, shifted)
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
    const Tables* c, const flag* last, Py_ssize_t count, const double* scores,
    const flag* pointers, Py_ssize_t later, Py_ssize_t* out,
) noexcept nogil:
    cdef const double* into
    cdef Py_ssize_t width = c.width, t
    for t in range(count - 1, -1, -1):
        if width == LANES and not last[t]:
            later = (pointers[t] >> later & 1) | (pointers[t] >> 3 >> later & 2)
        else:
            into = c.padding if last[t] else c.log_inward + later * width
            later = min(_best_source(scores + t * width, into, width), c.states - 1)
        out[t] = later
