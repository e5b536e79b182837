# The ordinary steps of filtering and smoothing, for rows that stay in registers. Such a *glide*
# stops at anything unusual, where the general step takes over. It rescales nothing, so in such a
# chain a row of `filtered` and its prediction are known only up to a common factor.

from bayescore._native.chain_rows cimport (
    HELD, Evidence, Tables, _band, _copy, _flushed, _least, _mass, _rescale, flag, prefetch,
    vsettled, vspill, vswap,
)
from bayescore._native.simd cimport (
    LANES, vaccumulate, vec, vless, vload, vmax, vsplat, vstore, vsum,
)

cdef extern from *:
    # With predictions between these bounds no state has sunk, whatever the row's scale.
    """
    #define LEAST_PREDICTION (1e6 * SUNK)
    #define MOST_PREDICTION 1e4
    """
    const double LEAST_PREDICTION, MOST_PREDICTION


cdef inline vec _lane_product(vec x, const vec* diagonals) noexcept nogil:
    cdef vec even = vsettled(x * diagonals[0]), odd = vsettled(vswap(x, 1) * diagonals[1])
    if LANES == 4:
        even = vswap(x, 2) * diagonals[2] + even
        odd = vswap(x, 3) * diagonals[3] + odd
    return even + odd


cdef inline Py_ssize_t _lane_forward(
    const Tables* c, const Evidence* e, const flag* last, Py_ssize_t t, Py_ssize_t count,
    const double* prior, double* filtered, double* predicted,
    double* product, double* shifted,  # multiplied, and added to
) noexcept nogil:
    """Return the row that it stopped at. Only the row before that gets its prediction."""
    cdef const double* plain = e.plain
    cdef const double* shifts = e.shifts
    cdef const Py_ssize_t* index = e.index
    cdef const char* upcoming = e.upcoming
    cdef Py_ssize_t first = t, row_bytes = e.row_bytes, kind, k
    cdef vec ahead = vload(prior), padding = vload(c.padding), evidence, after
    cdef vec least = vsplat(LEAST_PREDICTION) - padding, most = vsplat(MOST_PREDICTION)
    cdef vec matrix[4]
    cdef vec weighted[4]
    cdef double scale, total = 0.0
    for k in range(LANES):
        matrix[k] = vload(c.diagonals + k * LANES)
    while t < count and not last[t]:
        prefetch(upcoming, t * row_bytes)
        kind = index[t]
        # The evidence goes into the matrix, which need not wait for the step before.
        evidence = vload(plain + kind * LANES)
        for k in range(LANES):
            weighted[k] = matrix[k] * vswap(evidence, k)
        after = _lane_product(ahead, weighted)
        if vless(after, least) | vless(most, after):
            break
        vstore(filtered + t * LANES, ahead * evidence)
        ahead = after
        total += shifts[kind]
        t += 1
    if t > first:
        scale = 1.0 / vsum(vload(filtered + (t - 1) * LANES))
        vstore(predicted + (t - 1) * LANES, ahead * scale + padding)
        product[0] *= scale
        shifted[0] += total
    return t


cdef inline Py_ssize_t _wide_forward(
    const Tables* c, const Evidence* e, const flag* last, Py_ssize_t t, Py_ssize_t count,
    const double* prior, double* filtered, double* predicted, double* product, double* shifted,
) noexcept nogil:
    """The same for a row of several vectors. Each row gets its prediction."""
    cdef const double* plain = e.plain
    cdef const double* shifts = e.shifts
    cdef const Py_ssize_t* index = e.index
    cdef const char* upcoming = e.upcoming
    cdef Py_ssize_t width = c.width, first = t, row_bytes = e.row_bytes, kind, q
    cdef double ahead[HELD]
    cdef double* row
    cdef double total = 0.0, scale
    cdef vec padding = vload(c.padding + width - LANES), most
    _copy(prior, width, ahead)
    while t < count and not last[t]:
        prefetch(upcoming, t * row_bytes)
        kind, row = index[t], filtered + t * width
        for q in range(width // LANES):
            vspill(row + q * LANES,
                   vload(ahead + q * LANES) * vload(plain + kind * width + q * LANES))
        _band(row, c.forward, width, width, width // LANES, False, ahead)
        vaccumulate(ahead + width - LANES, padding)
        most = vload(ahead)
        for q in range(1, width // LANES):
            most = vmax(vload(ahead + q * LANES), most)
        if (vless(_least(ahead, width), vsplat(LEAST_PREDICTION))
                | vless(vsplat(MOST_PREDICTION), most)):
            break
        _copy(ahead, width, predicted + t * width)
        total += shifts[kind]
        t += 1
    if t > first:
        scale = 1.0 / _mass(filtered + (t - 1) * width, width)
        _rescale(c, scale, filtered + (t - 1) * width, predicted + (t - 1) * width)
        product[0] *= scale
        shifted[0] += total
    return t


cdef inline vec _lane_prediction(const Tables* c, const double* filtered) noexcept nogil:
    cdef vec ahead = vload(c.padding)
    cdef Py_ssize_t k
    for k in range(LANES):
        ahead = vload(c.forward + k * LANES) * filtered[k] + ahead
    return ahead


cdef inline Py_ssize_t _lane_backward(
    const Tables* c, const flag* last, Py_ssize_t t, const flag* logged, const double* filtered,
    double* later, double* out, Py_ssize_t stride, double* pairs,
) noexcept nogil:
    """From the ordinary row t, return the row that it stopped at. It adds its rows to ``pairs``."""
    cdef Py_ssize_t k
    cdef vec ratio = vload(later) / _lane_prediction(c, filtered + t * LANES), row, ahead
    cdef vec backward[4]
    cdef vec weighted[4]
    cdef vec sums[LANES]
    for k in range(LANES):
        sums[k], backward[k] = vsplat(0.0), vswap(vload(c.diagonals + k * LANES), k)
    while True:
        for k in range(LANES):
            sums[k] = ratio * filtered[t * LANES + k] + sums[k]
        row = vload(filtered + t * LANES)
        t -= 1
        if t < 0 or last[t] | logged[t]:
            break
        ahead = _lane_prediction(c, filtered + t * LANES)
        row = row / ahead
        for k in range(LANES):
            weighted[k] = backward[k] * row
        ratio = _lane_product(ratio, weighted)
        if stride == LANES:
            vstore(out + (t + 1) * LANES, _flushed(ratio * ahead))
        else:
            vstore(later, _flushed(ratio * ahead))
            _copy(later, stride, out + (t + 1) * stride)
    vstore(later, _flushed(_lane_product(ratio, backward) * row))
    _copy(later, stride, out + (t + 1) * stride)
    for k in range(LANES):
        vaccumulate(pairs + k * LANES, sums[k])
    return t


cdef inline Py_ssize_t _wide_backward(
    const Tables* c, const flag* last, Py_ssize_t t, const flag* logged, const double* filtered,
    const double* predicted, double* later, double* out, Py_ssize_t stride, double* ratios,
) noexcept nogil:
    """The same for a row of several vectors, which writes ``ratios`` instead."""
    cdef Py_ssize_t width = c.width, q
    cdef double smoothed[HELD]
    cdef double* ratio
    cdef vec value
    _copy(later, width, smoothed)
    while t >= 0 and not (last[t] | logged[t]):
        ratio = ratios + t * width
        for q in range(width // LANES):
            value = vsplat(1.0) / vload(predicted + t * width + q * LANES)
            vspill(ratio + q * LANES, value * vload(smoothed + q * LANES))
        _band(ratio, c.backward, width, width, width // LANES, False, smoothed)
        for q in range(width // LANES):
            value = vload(smoothed + q * LANES) * vload(filtered + t * width + q * LANES)
            vstore(smoothed + q * LANES, _flushed(value))
        if stride == width:
            _copy(smoothed, width, out + t * width)
        else:
            _copy(smoothed, width, later)
            _copy(later, stride, out + t * stride)
        t -= 1
    _copy(smoothed, width, later)
    return t
